"""The row for tones on a chirp grid, beside two PyTorch peers that know it to be a grid."""

import math
from collections.abc import Callable
from functools import partial

import torch
from checks import TONES_TOLERANCE, tones_error
from harness import Arrays, require

from gpu import device
from gpu.comparison import GpuBench, Peer, Work, Workload, unprepared
from gpu.device import Tensors

# A Kaiser-Bessel window that just keeps the tolerance, on a grid of twice the size.
WIDTH = 8
BETA = math.pi * math.sqrt((0.75 * WIDTH) ** 2 - 0.8)

Pair = tuple[torch.Tensor, torch.Tensor]


def separable(
    freqs: torch.Tensor, amps: torch.Tensor, phases: torch.Tensor, times: torch.Tensor
) -> Tensors:
    """A time is a chirp's start plus a sample's offset, so the sum is a product of matrices."""
    speeds = 2 * math.pi * freqs
    starts = torch.addcmul(phases, times[:, :1], speeds)
    offsets = speeds[:, None] * (times[0] - times[0, 0])
    heights = 2 * amps[:, None]
    cosines = starts.cos() @ (heights * offsets.cos())
    return {"signal": cosines.addmm_(starts.sin(), heights * offsets.sin(), alpha=-1)}


def window(turns: torch.Tensor, count: int) -> Pair:
    """Along one axis, the cells that each tone reaches and its weight in them."""
    places = turns.frac()[:, None] * 2 * count
    cells = (places - WIDTH / 2).ceil() + torch.arange(WIDTH, device=turns.device)
    roots = (1 - ((cells - places) * (2 / WIDTH)).square()).clamp(min=0).sqrt()
    return cells.long() % (2 * count), torch.special.i0(BETA * roots)


def spread(
    freqs: torch.Tensor, amps: torch.Tensor, phases: torch.Tensor, times: torch.Tensor
) -> Pair:
    """Every tone's cells, and the real and imaginary parts that it adds to them."""
    chirps, samples = times.shape
    rows, down = window(freqs * ((times[-1, 0] - times[0, 0]) / (chirps - 1)), chirps)
    columns, across = window(freqs * ((times[0, -1] - times[0, 0]) / (samples - 1)), samples)
    angles = 2 * math.pi * (freqs * times[chirps // 2, samples // 2]).frac() + phases
    strengths = 2 * amps[:, None] * torch.stack([angles.cos(), angles.sin()], 1)
    parts = down[:, :, None, None] * across[:, None, :, None] * strengths[:, None, None]
    return (rows[:, :, None] * (2 * samples) + columns[:, None]).flatten(), parts.reshape(-1, 2)


def modes(count: int) -> Pair:
    """Along one axis, where the transform leaves each time, and the window's spectrum there."""
    steps = torch.arange(count, device=device.DEVICE) - count // 2
    roots = (BETA**2 - (math.pi * WIDTH / (2 * count) * steps.double()).square()).sqrt()
    return steps % (2 * count), WIDTH * roots.sinh() / roots


def nufft(spreader: Callable[..., Pair], inputs: Tensors) -> Work:
    """A type 1 transform in two dimensions. What depends on the shape alone is prepared."""
    chirps, samples = inputs["times"].shape
    (rows, down), (columns, across) = modes(chirps), modes(samples)
    places = 2 * (rows[:, None] * (2 * samples) + columns)
    scales = 1 / (down[:, None] * across)

    def transform() -> Tensors:
        grid = scales.new_zeros(2 * chirps, 2 * samples, 2)
        grid.view(-1, 2).index_add_(0, *spreader(**inputs))
        waves = torch.fft.ifft2(torch.view_as_complex(grid), norm="forward")
        return {"signal": torch.view_as_real(waves).take(places) * scales}

    return transform


def run(bench: GpuBench) -> None:
    chirps = max(bench.size(2048), 16)
    label = f"tones 10,000 tones, {chirps} x 256 grid"
    if not bench.wants(label):
        return
    inputs, words = bench.generate("tones", ["--tones", 10_000, "--chirps", chirps])

    def check(outputs: Arrays) -> None:
        error = tones_error(outputs["signal"], inputs)
        require(error <= TONES_TOLERANCE, f"{label}: an error of {error:.1e}")

    peers: dict[str, Peer] = {
        "torch matmul": unprepared(separable),
        "torch NUFFT": partial(nufft, spread),
        "compiled NUFFT": partial(nufft, device.compiled(spread)),
    }
    bench.compare(Workload(label, words, inputs, peers, check, 3))
