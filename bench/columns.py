"""The rows for bincount, reduce and filter."""

import os
from functools import partial

import boost_histogram as bh
import numpy as np
from checks import check_close, check_equal
from columns_numpy import edge_table, filter_words, numpy_filter, statistics
from harness import Array, Bench, best_seconds, require

ROWS = 100_000_000
RANDOM = np.random.default_rng(0)

START = "import numpy as np\nload = lambda name: np.load(name + '.npy', mmap_mode='r')\n"
BINCOUNT_SCRIPT = START + "np.save('peer', np.bincount(load('values')))"
REDUCE_SCRIPT = START + "x = load('values'); print(x.sum(), x.var(), x.argmin(), x.argmax())"
FILTER_SCRIPT = START + (
    "rows = np.flatnonzero(load('layer') < 125); np.save('peer-rows', rows)\n"
    "for name in ('id', 'weight', 'layer'): np.save('peer-' + name, load(name).take(rows))"
)


def boost_counts(values: Array, bins: int, threads: int | None) -> Array:
    axis = bh.axis.Integer(0, bins, underflow=False, overflow=False)
    return np.asarray(
        bh.Histogram(axis, storage=bh.storage.Int64()).fill(values, threads=threads).view()
    )


def run_bincount(bench: Bench) -> None:
    cases = [
        (1000, False, np.int32, ROWS),
        (1, False, np.int32, ROWS),
        (2, False, np.int32, ROWS),
        (100_000, False, np.int32, ROWS),
        (10**7, False, np.int32, ROWS),
        (1000, False, np.int64, ROWS),
        (2, True, np.int32, ROWS),
        (1000, True, np.int32, ROWS),
        (10**7, True, np.int32, ROWS),
        (10**7, True, np.int32, ROWS // 10),
        (10**7, True, np.int64, ROWS // 10),
        (10**6, True, np.int64, ROWS // 10),
        (256, False, np.uint8, 1_000_000),
    ]
    for number, (bins, is_weighted, dtype, rows) in enumerate(cases):
        size = bench.size(rows)
        label = f"bincount {size:.0e} {np.dtype(dtype)}, {bins:,} bins{', weights' * is_weighted}"
        if not bench.wants(label):
            continue
        inputs = {"values": RANDOM.integers(bins, size=size, dtype=dtype)}
        if is_weighted:
            inputs["weights"] = RANDOM.standard_normal(size)
        words = ["bincount", *bench.options(inputs)]
        ours = bench.run(words)
        numpy = partial(np.bincount, *inputs.values())
        require(np.allclose(ours.outputs["counts"], numpy(), rtol=0, atol=1e-6), label)
        peers = {"NumPy": best_seconds(numpy)}
        if number == 0:
            peers["boost"] = min(
                best_seconds(partial(boost_counts, inputs["values"], bins, threads))
                for threads in (None, os.cpu_count())
            )
        bench.row(label, ours.seconds, peers, 2 if number == 0 else 1)
        if number == 0:
            bench.compare_ranks("bincount on 2 ranks", words)
            bench.compare_process("bincount process", words, {"NumPy": ["-c", BINCOUNT_SCRIPT]})


def run_reduce(bench: Bench) -> None:
    cases = [
        (np.float32, ROWS, 1),
        (np.float64, ROWS, 1),
        (np.int16, ROWS, 1),
        (np.int64, ROWS, 1),
        (np.float32, ROWS // 3, 3),
        (np.float32, ROWS // 1000, 1000),
        (np.float32, 10, 1_280_000),
        (np.float32, 100_001, 1),
    ]
    for number, (dtype, rows, width) in enumerate(cases):
        label = f"reduce {bench.size(rows):,} x {width:,} {np.dtype(dtype)}"
        if not bench.wants(label):
            continue
        values = (1000 * RANDOM.random((bench.size(rows), width), dtype=np.float32)).astype(dtype)
        axis = 0 if width > 1 else None
        words = [
            "reduce",
            *bench.options({"values": values}),
            *(["--axis", 0] if width > 1 else []),
        ]
        ours = bench.run(words)
        check_close(ours.outputs, statistics(values.astype(np.float64), axis), 1e-9, label)
        bench.row(
            label,
            ours.seconds,
            {"NumPy": best_seconds(partial(statistics, values, axis))},
            3 if number == 0 else 1,
        )
        if number == 0:
            bench.compare_ranks("reduce on 2 ranks", words)
            bench.compare_process("reduce process", words, {"NumPy": ["-c", REDUCE_SCRIPT]})


def run_filter(bench: Bench) -> None:
    for rows, cut, target in ((ROWS, 125, 2), (ROWS, 1, 2), (ROWS, 875, 2), (300_000, 500, 1)):
        label = f"filter {bench.size(rows):,} rows, {cut / 10}% kept"
        if not bench.wants(label):
            continue
        columns = edge_table(RANDOM, bench.size(rows))
        words = filter_words(bench, columns, cut)
        ours = bench.run(words)
        check_equal(ours.outputs, numpy_filter(columns, cut, by_mask=False), label)
        seconds = min(
            best_seconds(partial(numpy_filter, columns, cut, way)) for way in (False, True)
        )
        bench.row(label, ours.seconds, {"NumPy": seconds}, target)
        if cut == 125:
            bench.compare_ranks("filter on 2 ranks", words)
            bench.compare_process("filter process", words, {"NumPy": ["-c", FILTER_SCRIPT]})
