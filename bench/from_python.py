"""Whole calls of the Python package, beside the peers and beside the command."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import agents_peer
import gaussian_peers
import limber_peer
import numpy as np
import shardrun as sr
import tones_peer
from columns_numpy import numpy_filter
from columns_numpy import statistics as numpy_statistics
from harness import SETTLE_SECONDS, Array, Bench, best_seconds, require

Work = Callable[[], Any]
# Our call and the peer's, each of which returns the array that is compared.
Pair = tuple[Work, Work]
Inputs = dict[str, Array]


def median_seconds(work: Work) -> float:
    """Of as many calls as fit half a second, and at least five."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    end = time.perf_counter() + 0.5
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def search(given: Inputs) -> Pair:
    gallery, queries = given["gallery"], given["queries"]
    index = sr.Index(gallery)

    def peer() -> Array:
        scores = queries @ gallery.T
        best = np.argpartition(scores, -10, axis=1)[:, -10:]
        return np.sort(np.take_along_axis(scores, best, 1))[:, ::-1]

    return lambda: index.search(queries)[0], peer


def gaussian(given: Inputs) -> Pair:
    data, means, covariances = given["data"], given["means"], given["covariances"]
    model = sr.Gaussian(means, covariances, precision="single")
    mixture = gaussian_peers.mixture(means, covariances, data.dtype)
    return partial(model.predict_proba, data), partial(mixture.predict_proba, data)


def tones(given: Inputs) -> Pair:
    freqs, amps, phases, times = (given[name] for name in ("freqs", "amps", "phases", "times"))
    return (
        partial(sr.Tones(times).evaluate, freqs, amps, phases),
        min(
            (
                partial(tones_peer.signal, freqs, amps, phases, times, transform)
                for transform in tones_peer.VARIANTS.values()
            ),
            key=best_seconds,
        ),
    )


def limber(given: Inputs) -> Pair:
    tables = sr.Limber(given["wavenumbers"], given["ells"], outside="zero")
    return (
        partial(tables.evaluate, given["chi"], given["windows"], given["power"]),
        partial(limber_peer.spectra, *(given[name] for name in limber_peer.NAMES)),
    )


def cholesky(given: Inputs) -> Pair:
    matrices = given["matrices"]
    return lambda: sr.cholesky(matrices).factor, partial(np.linalg.cholesky, matrices)


def agents(given: Inputs) -> Pair:
    """With every link, since the two sides draw different ones."""
    theta, confidence, always = given["theta"], given["confidence"], given["always"]
    return (
        lambda: sr.agents(theta, confidence, always=always, probability=1).theta,
        partial(agents_peer.step, theta, confidence, always, 1.0),
    )


def bincount(given: Inputs) -> Pair:
    values = given["values"]
    return lambda: sr.bincount(values).counts, partial(np.bincount, values)


def reduce(given: Inputs) -> Pair:
    values = given["values"]
    return lambda: sr.reduce(values).var, lambda: numpy_statistics(values, None)["var"]


def filter_rows(given: Inputs) -> Pair:
    return (
        lambda: sr.filter(table=given, where="layer<1").rows,
        lambda: numpy_filter(given, 1, by_mask=False)["rows"],
    )


def rows_of(*counts: int, **sizes: int) -> list[dict[str, int]]:
    return [{"rows": count} | sizes for count in counts]


# For each job: its calls, its peer, the generator's sizes, and the command that does the same.
WORKLOADS: dict[str, tuple[Callable[[Inputs], Pair], str, list[dict[str, int]], str]] = {
    "search": (
        search,
        "NumPy",
        [*rows_of(16, 1000, dims=64, queries=1), *rows_of(10**5, 10**6, dims=256, queries=16)],
        "--gallery @gallery --queries @queries --method screen",
    ),
    "gaussian": (
        gaussian,
        "sklearn",
        rows_of(1, 50, 5000, 10**6, dims=20),
        "--data @data --means @means --covariances @covariances --outputs posterior",
    ),
    "tones": (
        tones,
        "NUFFT",
        [{"tones": 100, "chirps": 4}, {"tones": 1000, "chirps": 400}, {"chirps": 20_000}],
        "--freqs @freqs --amps @amps --phases @phases --times @times",
    ),
    "limber": (
        limber,
        "NumPy",
        [
            {"cosmologies": 2, "windows": 2, "nodes": 21, "wavenumbers": 24, "ells": 5},
            {"cosmologies": 2},
            {"cosmologies": 100},
        ],
        "--chi @chi --windows @windows --wavenumbers @wavenumbers --power @power --ells @ells",
    ),
    "cholesky": (
        cholesky,
        "NumPy",
        [
            {"matrices": 10, "dims": 10},
            {"matrices": 1000, "dims": 10},
            {"matrices": 10**4, "dims": 64},
        ],
        "--matrices @matrices",
    ),
    "agents": (
        agents,
        "Numba",
        [{"agents": 100}, {"agents": 1000}, {"agents": 20_000}],
        "--theta @theta --confidence @confidence --always @always --probability 1",
    ),
    "bincount": (bincount, "NumPy", rows_of(1000, 10**4, 10**5, 10**8), "--values @values"),
    "reduce": (reduce, "NumPy", rows_of(1000, 10**4, 10**5, 10**8), "--values @values"),
    "filter": (
        filter_rows,
        "NumPy",
        rows_of(1000, 10**4, 10**5, 10**6, 10**8),
        "--column id=@id --column weight=@weight --column layer=@layer --where layer<1",
    ),
}


def command_seconds(bench: Bench, job: str, options: str, inputs: Inputs) -> float:
    words = [job]
    for word in options.split():
        start, _, name = word.partition("@")
        words.append(f"{start}{bench.save(name, inputs[name])}" if name else word)
    return bench.run(words).seconds


def run(bench: Bench) -> None:
    for job, (calls, peer_name, all_sizes, options) in WORKLOADS.items():
        for sizes in all_sizes:
            label = " ".join([job, *(f"{name}={size}" for name, size in sizes.items())])
            if not bench.wants(label):
                continue
            with sr.Session(backend="cpu"):
                inputs = sr.generate(job, **sizes)
                ours, peer = calls(inputs)
                wanted = peer()
                require(np.abs(ours() - wanted).max() <= 1e-3 * np.abs(wanted).max(), label)
                seconds, theirs = median_seconds(ours), median_seconds(peer)
            note = f"{1e6 * seconds:.1f} us against {1e6 * theirs:.1f}"
            bench.row(label, seconds, {peer_name: theirs}, 1, note)
            if sizes is all_sizes[-1]:
                command = command_seconds(bench, job, options, inputs)
                bench.row(f"{job}, beside the command", seconds, {"command": command}, 1 / 1.1)
