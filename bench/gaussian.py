"""The rows for gaussian, beside scikit-learn and a blocked trmm loop."""

from functools import partial

import gaussian_peers as peers
import numpy as np
from harness import Bench, best_seconds, generate, require
from scipy.stats import multivariate_normal

CHECKED_ROWS = 500


def compare(bench: Bench, rows: int, dims: int, count: int, dtype: str, target: float) -> None:
    rows = bench.size(rows)
    label = f"gaussian {rows:,} x {dims}, K = {count}, {dtype}"
    if not bench.wants(label):
        return
    inputs = generate(bench, "gaussian", ["--rows", rows, "--dims", dims, "--components", count])
    data = inputs["data"] = inputs["data"].astype(dtype)
    means, covariances = inputs["means"], inputs["covariances"]
    words = ["gaussian", *bench.options(inputs)]
    ours = bench.run(words)
    model = peers.mixture(means, covariances, data.dtype)
    trmm = partial(
        peers.blocked_trmm,
        means=model.means_,
        inverses=peers.inverse_factors(covariances).astype(dtype),
    )

    sample = slice(None, None, max(rows // CHECKED_ROWS, 1))
    for k in (0, count - 1):
        normal = multivariate_normal(means[k], covariances[k])
        wanted = normal.logpdf(data[sample])
        size = dims + 2 * (normal.logpdf(means[k]) - wanted)
        bound = (1e-5 if dtype == "float32" else 1e-10) * size
        require(np.all(abs(ours.outputs["loglik"][sample, k] - wanted) <= bound), label)
    for posterior in (model.predict_proba(data[sample]), trmm(data[sample])):
        require(np.allclose(ours.outputs["posterior"][sample], posterior, atol=2e-3), label)

    note = f"prepare {ours.report['seconds']['prepare']:.2f} s"
    seconds = best_seconds(partial(model.predict_proba, data))
    bench.row(label, ours.seconds, {"sklearn": seconds}, target, note)
    bench.row(label, ours.seconds, {"trmm": best_seconds(partial(trmm, data))}, 1)
    if (dims, count, dtype) == (100, 10, "float32"):
        bench.compare_ranks("gaussian on 2 ranks", words)
        bench.compare_process("gaussian process", words, {"sklearn": [peers.__file__]})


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
