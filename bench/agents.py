"""The rows for agents, beside a parallel Numba loop."""

from functools import partial

import agents_peer
import numpy as np
from harness import Array, Bench, best_seconds, generate, require

CHECKED_AGENTS = 5
TARGETS = {0.5: 15, 0.1: 8, 0.9: 8}


def philox(counter: list[Array], seed: int) -> Array:
    words: Array = np.array(np.broadcast_arrays(*counter), dtype=np.uint64)
    a, b, c, d = words
    low, high = seed % 2**32, seed >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (
            (second >> 32) ^ b ^ low,
            second % 2**32,
            (first >> 32) ^ d ^ high,
            first % 2**32,
        )
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return np.stack([a, b, c, d])


def drawn_links(seed: int, step: int, h: int, count: int, probability: float) -> Array:
    """The link rule of docs/agents.md, for a probability below 1."""
    j = np.arange(count, dtype=np.uint64)
    draws = np.zeros(count, dtype=np.uint64)
    for digit in range(64):
        words = philox([j // 128, np.array(h), np.array(step), np.array(digit)], seed)
        draws = 2 * draws + (words[j % 128 // 32, j] >> j % 32) % 2
    return np.asarray(draws < int(probability * 2**64))


def compare(bench: Bench, count: int, probability: float, target: float) -> None:
    label = f"agents {count:,}, p = {probability}"
    if not bench.wants(label):
        return
    inputs = generate(bench, "agents", ["--agents", count])
    theta, confidence, always = (inputs[name] for name in ("theta", "confidence", "always"))
    words = ["agents", *bench.options(inputs), "--probability", probability]
    ours = bench.run(words)
    for h in np.linspace(0, count - 1, CHECKED_AGENTS, dtype=int):
        linked = theta[drawn_links(0, 0, h, count, probability) | (always == 1)]
        distances = np.abs(linked - theta[h])
        mean = np.sum(np.exp((distances.min() - distances) / (1 - confidence[h]) + 1j * linked))
        require(abs(np.angle(mean) - ours.outputs["theta"][h]) < 1e-10, label)
    seconds = best_seconds(partial(agents_peer.step, theta, confidence, always, probability))
    bench.row(label, ours.seconds, {"Numba": seconds}, target)
    if target == max(TARGETS.values()):
        bench.compare_ranks("agents on 2 ranks", words)
        bench.compare_process("agents process", words, {"Numba": [agents_peer.__file__]})


def run(bench: Bench) -> None:
    for probability, target in TARGETS.items():
        compare(bench, bench.size(20_000), probability, target)
    compare(bench, 333, 0.37, 1)
    compare(bench, 5_001, 0.01, 1)
