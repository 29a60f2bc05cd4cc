"""The checks of results, for both backends and their peers. Those of search are apart."""

from typing import Any

import numpy as np
from harness import Array, Arrays, require
from scipy.special import softmax
from scipy.stats import multivariate_normal

CHECKED_ROWS = 500
CHECKED_TIMES = 40
TONES_INPUTS = ("freqs", "amps", "phases", "times")
TONES_TOLERANCE = 1e-8


def check_equal(outputs: Arrays, wanted: Arrays, label: str) -> None:
    for name, values in wanted.items():
        require(np.array_equal(outputs[name], values), f"{label}: {name}")


def check_close(outputs: Arrays, wanted: Arrays, tolerance: float, label: str) -> None:
    """Whole numbers must be equal."""
    for name, values in wanted.items():
        relative = tolerance if values.dtype.kind == "f" else 0
        require(np.allclose(outputs[name], values, rtol=relative, atol=0), f"{label}: {name}")


def check_agents(updated: Array, inputs: Arrays, links: dict[int, Array], label: str) -> None:
    """`links` has the drawn links of some of the agents."""
    theta, confidence, always = (inputs[name] for name in ("theta", "confidence", "always"))
    for h, drawn in links.items():
        linked = theta[drawn | (always == 1)]
        distances = np.abs(linked - theta[h])
        mean = np.sum(np.exp((distances.min() - distances) / (1 - confidence[h]) + 1j * linked))
        require(abs(np.angle(mean) - updated[h]) < 1e-10, label)


def check_cholesky(factor: Any, matrices: Any, label: str) -> None:  # noqa: ANN401
    """Takes NumPy's arrays or PyTorch's."""
    residual = factor @ factor.swapaxes(1, 2) - matrices
    bound = 8 * matrices.shape[1] * 2**-52
    require(((residual**2).sum((1, 2)) <= bound**2 * (matrices**2).sum((1, 2))).all(), label)


def checked_rows(rows: int) -> slice:
    return slice(None, None, max(rows // CHECKED_ROWS, 1))


def check_gaussian(outputs: Arrays, inputs: Arrays, label: str) -> None:
    data = inputs["data"]
    sample = checked_rows(len(data))
    normals = list(map(multivariate_normal, inputs["means"], inputs["covariances"]))
    wanted = np.column_stack([normal.logpdf(data[sample]) for normal in normals])
    peaks = np.array([normal.logpdf(normal.mean) for normal in normals])
    bound = (1e-5 if data.dtype == np.float32 else 1e-10) * (data.shape[1] + 2 * (peaks - wanted))
    require(np.all(abs(outputs["loglik"][sample] - wanted) <= bound), f"{label}: loglik")
    posterior = softmax(wanted, axis=1)
    require(np.allclose(outputs["posterior"][sample], posterior, atol=2e-3), f"{label}: posterior")


def check_limber(spectra: Array, wanted: Array, label: str) -> None:
    require(np.allclose(spectra, wanted, rtol=1e-10, atol=1e-280), label)


def tones_error(signal: Array, inputs: Arrays) -> float:
    """The largest error at some of the times, against long double, over the amplitudes' sum."""
    freqs, amps, phases, times = (inputs[name].ravel() for name in TONES_INPUTS)
    turn = 8 * np.arctan(np.longdouble(1))
    worst = 0.0
    for at in np.linspace(0, len(times) - 1, CHECKED_TIMES, dtype=int):
        turns = freqs * np.longdouble(times[at])
        exact = np.sum(2 * amps * np.cos((turn * (turns - np.rint(turns))).astype(float) + phases))
        worst = max(worst, abs(signal.flat[at] - exact))
    return float(worst / np.sum(2 * np.abs(amps)))
