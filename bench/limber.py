"""The rows for limber, beside vectorised NumPy and SciPy."""

from functools import partial

import limber_peer
from checks import check_limber
from harness import Bench, best_seconds, generate


def compare(bench: Bench, count: int, bins: int, ells: int, nodes: int, target: float) -> None:
    label = f"limber {count} x {bins} windows, {ells} l, {nodes} nodes"
    if not bench.wants(label):
        return
    sizes = ["--cosmologies", count, "--windows", bins, "--ells", ells, "--nodes", nodes]
    inputs = generate(bench, "limber", sizes)
    words = ["limber", *bench.options(inputs)]
    ours = bench.run(words)
    peer = partial(limber_peer.spectra, **inputs)
    check_limber(ours.outputs["cl"], peer(), label)
    bench.row(label, ours.seconds, {"NumPy": best_seconds(peer)}, target)
    if target > 1:
        bench.compare_ranks("limber on 2 ranks", words)
        bench.compare_process("limber process", words, {"NumPy": [limber_peer.__file__]})


def run(bench: Bench) -> None:
    compare(bench, bench.size(100), 20, 60, 2397, 5)
    compare(bench, 1, 3, 2000, 1000, 1)
    compare(bench, 7, 61, 17, 301, 1)
    compare(bench, 1, 1, 5, 50, 1)
