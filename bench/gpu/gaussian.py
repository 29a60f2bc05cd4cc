"""The row for gaussian, beside products with the inverse factors in PyTorch."""

import math
from collections.abc import Callable
from functools import partial

import torch
from checks import check_gaussian

from gpu import device
from gpu.comparison import GpuBench, Work, Workload
from gpu.device import Tensors

DIMS = 300
COMPONENTS = 10
BLOCKS = 8

Squares = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def squares(rows: torch.Tensor, factors: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    """One product serves all components. The library adds the shift."""
    whitened = torch.addmm(shifts, rows, factors).view(len(rows), COMPONENTS, -1)
    return torch.linalg.vector_norm(whitened, dim=2).square()


def shifted_squares(products: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    return (products + shifts).view(len(products), COMPONENTS, -1).square().sum(2)


def fused_squares(rows: torch.Tensor, factors: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    return compiled_squares(rows @ factors, shifts)


compiled_squares = device.compiled(shifted_squares)


def prepare(dtype: torch.dtype, band_count: int, summed: Squares, inputs: Tensors) -> Work:
    """The inverse factors are triangular, so a band of their rows needs only the leading axes."""
    factors = torch.linalg.cholesky(inputs["covariances"])
    unit = torch.eye(DIMS, dtype=factors.dtype, device=device.DEVICE)
    inverses = torch.linalg.solve_triangular(factors, unit.expand_as(factors), upper=False)
    shifts = -(inverses @ inputs["means"][:, :, None])[:, :, 0]
    peaks = inverses.diagonal(dim1=1, dim2=2).log().sum(1) - DIMS / 2 * math.log(2 * math.pi)
    peaks = peaks.to(dtype)
    width = DIMS // band_count
    bands = [
        (
            inverses[:, end - width : end, :end].reshape(-1, end).to(dtype).T,
            shifts[:, end - width : end].flatten().to(dtype),
        )
        for end in range(width, DIMS + 1, width)
    ]

    def score() -> Tensors:
        blocks = []
        for stored in inputs["data"].chunk(BLOCKS):
            rows = stored.to(dtype)
            first, *rest = (summed(rows[:, : len(band)], band, shift) for band, shift in bands)
            blocks.append(sum(rest, first))
        loglik = peaks - torch.cat(blocks) / 2
        return {
            "loglik": loglik.float(),
            "posterior": loglik.softmax(1).float(),
            "logdensity": (loglik.logsumexp(1) - math.log(COMPONENTS)).float(),
            "label": loglik.argmax(1),
        }

    return score


def run(bench: GpuBench) -> None:
    rows = bench.size(1_000_000)
    label = f"gaussian {rows:,} x {DIMS}, K = {COMPONENTS}"
    if not bench.wants(label):
        return
    sizes = ["--rows", rows, "--dims", DIMS, "--components", COMPONENTS]
    inputs, words = bench.generate("gaussian", sizes)
    peers = {
        "torch f32": partial(prepare, torch.float32, 1, squares),
        "torch f32 bands": partial(prepare, torch.float32, 3, squares),
        "torch f64 bands": partial(prepare, torch.float64, 3, squares),
        "compiled f32 bands": partial(prepare, torch.float32, 3, fused_squares),
    }
    check = partial(check_gaussian, inputs=inputs, label=label)
    bench.compare(Workload(label, words, inputs, peers, check, 2, repeats=5))
