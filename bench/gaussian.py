"""The rows for gaussian, beside scikit-learn and a blocked trmm loop."""

from functools import partial

import gaussian_peers as peers
import numpy as np
from checks import check_gaussian, checked_rows
from harness import Array, Bench, best_seconds, generate, require


def mixture_inputs(bench: Bench, rows: int, dims: int, count: int, dtype: str) -> dict[str, Array]:
    inputs = generate(bench, "gaussian", ["--rows", rows, "--dims", dims, "--components", count])
    return inputs | {"data": inputs["data"].astype(dtype)}


def compare(bench: Bench, rows: int, dims: int, count: int, dtype: str, target: float) -> None:
    rows = bench.size(rows)
    label = f"gaussian {rows:,} x {dims}, K = {count}, {dtype}"
    if not bench.wants(label):
        return
    inputs = mixture_inputs(bench, rows, dims, count, dtype)
    data = inputs["data"]
    means, covariances = inputs["means"], inputs["covariances"]
    words = ["gaussian", *bench.options(inputs)]
    ours = bench.run(words)
    model = peers.mixture(means, covariances, data.dtype)
    trmm = partial(
        peers.blocked_trmm,
        means=model.means_,
        inverses=peers.inverse_factors(covariances).astype(dtype),
    )

    check_gaussian(ours.outputs, inputs, label)
    sample = checked_rows(rows)
    for posterior in (model.predict_proba(data[sample]), trmm(data[sample])):
        require(np.allclose(ours.outputs["posterior"][sample], posterior, atol=2e-3), label)

    note = f"prepare {ours.report['seconds']['prepare']:.2f} s"
    seconds = best_seconds(partial(model.predict_proba, data))
    bench.row(label, ours.seconds, {"sklearn": seconds}, target, note)
    bench.row(label, ours.seconds, {"trmm": best_seconds(partial(trmm, data))}, 1)
    if (dims, count, dtype) == (100, 10, "float32"):
        bench.compare_ranks("gaussian on 2 ranks", words)
        bench.compare_process("gaussian process", words, {"sklearn": [peers.__file__]})


def compare_fit(bench: Bench, rows: int, dims: int, count: int, dtype: str, target: float) -> None:
    rows = bench.size(rows)
    label = f"gaussian --fit {rows:,} x {dims}, K = {count}, {dtype}"
    if not bench.wants(label):
        return
    inputs = mixture_inputs(bench, rows, dims, count, dtype)
    data = inputs["data"]
    ours = bench.run(["gaussian", *bench.options(inputs), "--fit", 1])
    model = (inputs["means"], inputs["covariances"])

    wide = data.astype(np.float64, copy=False)
    wanted = peers.em_step(peers.mixture(*model, wide.dtype), wide)
    tolerance = 1e-8 if dtype == "float64" else 1e-4
    for name, values in wanted.items():
        require(np.allclose(ours.outputs[name], values, rtol=0, atol=tolerance), f"{label}: {name}")

    seconds = best_seconds(partial(peers.em_step, peers.mixture(*model, data.dtype), data))
    bench.row(label, ours.seconds, {"sklearn": seconds}, target)


def run_fit(bench: Bench) -> None:
    for dtype in ("float32", "float64"):
        compare_fit(bench, 200_000, 100, 10, dtype, 4)


def run_targets(bench: Bench) -> None:
    for dtype in ("float32", "float64"):
        for rows, dims in ((500_000, 100), (200_000, 300), (100_000, 600)):
            compare(bench, rows, dims, 10, dtype, 3)


def run_other_shapes(bench: Bench) -> None:
    shapes = [
        (10**6, 2, 10),
        (10**6, 13, 10),
        (10_000, 1000, 10),
        (500_000, 100, 1),
        (20_000, 39, 256),
        (300, 57, 3),
    ]
    for dtype in ("float32", "float64"):
        for rows, dims, count in shapes:
            compare(bench, rows, dims, count, dtype, 1)
