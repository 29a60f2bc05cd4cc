"""The rows for cholesky, beside NumPy and LAPACK."""

from functools import partial

import numpy as np
from checks import check_cholesky
from harness import Bench, best_seconds, generate
from scipy.linalg.lapack import dpotrf

SCRIPT = "import numpy as np; np.save('peer.npy', np.linalg.cholesky(np.load('matrices.npy')))"


def compare(bench: Bench, count: int, dims: int, target: float) -> None:
    label = f"cholesky {count:,} x {dims} x {dims}"
    if not bench.wants(label):
        return
    matrices = generate(bench, "cholesky", ["--matrices", count, "--dims", dims])["matrices"]
    words = ["cholesky", *bench.options({"matrices": matrices})]
    ours = bench.run(words)
    check_cholesky(ours.outputs["factor"], matrices, label)
    peers = {"NumPy": best_seconds(partial(np.linalg.cholesky, matrices))}
    if count == 1:
        peers["LAPACK"] = best_seconds(partial(dpotrf, matrices[0].T, lower=True))
    bench.row(label, ours.seconds, peers, target)
    if dims == 64:
        bench.compare_ranks("cholesky on 2 ranks", words)
        bench.compare_process("cholesky process", words, {"NumPy": ["-c", SCRIPT]})


def run(bench: Bench) -> None:
    for count, dims in ((10_000, 64), (10**6, 3), (200_000, 10), (30_000, 27), (1000, 150)):
        compare(bench, bench.size(count), dims, 2)
    compare(bench, bench.size(50), 700, 1)
    for dims in (1001, 6000):
        compare(bench, 1, bench.size(dims), 1 / 1.2)
