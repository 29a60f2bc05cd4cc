"""The row for limber, beside all cosmologies at once in PyTorch."""

from collections.abc import Callable
from functools import partial

import limber_peer
import torch
from checks import check_limber
from harness import Arrays

from gpu import device
from gpu.comparison import GpuBench, Workload, unprepared
from gpu.device import Tensors

Pair = tuple[torch.Tensor, torch.Tensor]


def terms(
    windows: torch.Tensor, logs: torch.Tensor, bends: torch.Tensor, plan: list[torch.Tensor]
) -> Pair:
    """The products of the pairs of windows, and the weighted power at each node and multipole."""
    i, j, at, left, right, left_bend, right_bend, weights = plan
    found = left * logs[:, at] + right * logs[:, at + 1]
    found += left_bend * bends[:, at] + right_bend * bends[:, at + 1]
    return windows[:, i] * windows[:, j], found.exp() * weights


def spectra(
    windows: torch.Tensor,
    power: torch.Tensor,
    to_bends: torch.Tensor,
    plan: list[torch.Tensor],
    terms_of: Callable[..., Pair],
) -> Tensors:
    logs = power.log()
    pairs, weighted = terms_of(windows, logs.flatten(1), (logs @ to_bends).flatten(1), plan)
    sums = (pairs @ weighted).mT
    i, j = plan[:2]
    cl = sums.new_empty(*sums.shape[:2], windows.shape[1], windows.shape[1])
    cl[:, :, i, j] = cl[:, :, j, i] = sums
    return {"cl": cl}


def run(bench: GpuBench) -> None:
    count = bench.size(100)
    label = f"limber {count} x 20 windows, 60 l, 2397 nodes"
    if not bench.wants(label):
        return
    sizes = ["--cosmologies", count, "--windows", 20, "--ells", 60, "--nodes", 2397]
    inputs, words = bench.generate("limber", sizes)
    wanted = limber_peer.spectra(**inputs)

    def check(outputs: Arrays) -> None:
        check_limber(outputs["cl"], wanted, label)

    # SciPy makes the peers' plan on the host, and that is left out of even their whole call.
    shared = limber_peer.plan(inputs["chi"], inputs["wavenumbers"], inputs["ells"])
    to_bends, *plan = (torch.tensor(values, device=device.DEVICE) for values in shared)
    plan = [*torch.tril_indices(20, 20, device=device.DEVICE), *plan]
    planned = partial(spectra, to_bends=to_bends, plan=plan)
    peers = {
        "torch": unprepared(planned, terms_of=terms),
        "compiled": unprepared(planned, terms_of=device.compiled(terms)),
    }
    tables = {name: inputs[name] for name in ("windows", "power")}
    bench.compare(Workload(label, words, tables, peers, check, 1, repeats=5))
