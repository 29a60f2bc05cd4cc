"""The rows for bincount, reduce and filter, beside PyTorch and CuPy."""

import math
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from checks import check_close, check_equal
from columns_numpy import edge_table, filter_words, numpy_filter, statistics

from gpu import device
from gpu.comparison import GpuBench, Workload, unprepared
from gpu.device import Tensors

ROWS = 100_000_000
BINS = 1000
CUT = 125
RANDOM = np.random.default_rng(0)


def cupy_version() -> str | None:
    if not device.HAS_CARD or find_spec("cupy") is None:
        return None
    import cupy

    return str(cupy.__version__)


def torch_counts(values: torch.Tensor) -> Tensors:
    return {"counts": torch.bincount(values)}


def cupy_counts(values: torch.Tensor) -> Tensors:
    import cupy

    return {"counts": torch.from_dlpack(cupy.bincount(cupy.asarray(values)))}


def run_bincount(bench: GpuBench) -> None:
    label = f"bincount {bench.size(ROWS):,} int32, {BINS:,} bins"
    if not bench.wants(label):
        return
    values = RANDOM.integers(BINS, size=bench.size(ROWS), dtype=np.int32)
    inputs = {"values": values}
    peers = {"torch": unprepared(torch_counts)}
    if cupy_version():
        peers["CuPy"] = unprepared(cupy_counts)
    check = partial(check_equal, wanted={"counts": np.bincount(values)}, label=label)
    words = ["bincount", *bench.options(inputs)]
    bench.compare(Workload(label, words, inputs, peers, check, 1, moved_bytes=values.nbytes))


def three_passes(values: torch.Tensor) -> Tensors:
    found = dict(zip(("var", "mean"), torch.var_mean(values, correction=0), strict=True))
    found["sum"] = found["mean"] * len(values)
    found["min"], found["argmin"] = values.min(0)
    found["max"], found["argmax"] = values.max(0)
    return found


def one_pass(values: torch.Tensor) -> Tensors:
    """By rows, since the compiler gives a whole search for an index to one block of threads."""
    count = len(values)
    rows = values.view(-1, math.gcd(count, 10_000))
    shifted = rows - values[0]
    drift = shifted.sum(1).double().sum() / count
    found = {"mean": values[0] + drift}
    found["sum"] = found["mean"] * count
    found["var"] = shifted.square().sum(1).double().sum() / count - drift.square()
    for name, extremes in (("min", rows.amin(1)), ("max", rows.amax(1))):
        pick = getattr(torch, name)
        found[name], row = pick(extremes, 0, keepdim=True)
        found[f"arg{name}"] = row * rows.shape[1] + pick(rows.index_select(0, row), 1).indices
    return found


def run_reduce(bench: GpuBench) -> None:
    label = f"reduce {bench.size(ROWS):,} float32"
    if not bench.wants(label):
        return
    values = 1000 * RANDOM.random(bench.size(ROWS), dtype=np.float32)
    inputs = {"values": values}
    check = partial(check_close, wanted=statistics(values.astype(np.float64), None), label=label)
    workload = Workload(
        label,
        ["reduce", *bench.options(inputs)],
        inputs,
        {"torch": unprepared(three_passes), "compiled": unprepared(device.compiled(one_pass))},
        partial(check, tolerance=1e-9),
        1,
        check_peer=partial(check, tolerance=1e-4),
        moved_bytes=values.nbytes,
    )
    bench.compare(workload)


def torch_filter(**columns: torch.Tensor) -> Tensors:
    rows = (columns["layer"] < CUT).nonzero()[:, 0]
    return {"rows": rows} | {name: values.index_select(0, rows) for name, values in columns.items()}


def run_filter(bench: GpuBench) -> None:
    label = f"filter {bench.size(ROWS):,} rows, {CUT / 10}% kept"
    if not bench.wants(label):
        return
    columns = edge_table(RANDOM, bench.size(ROWS))
    wanted = numpy_filter(columns, CUT, by_mask=False)
    read = columns["layer"].nbytes + wanted["id"].nbytes + wanted["weight"].nbytes
    workload = Workload(
        label,
        filter_words(bench, columns, CUT),
        columns,
        {"torch": unprepared(torch_filter)},
        partial(check_equal, wanted=wanted, label=label),
        1,
        repeats=5,
        moved_bytes=read + sum(values.nbytes for values in wanted.values()),
    )
    bench.compare(workload)
