"""The link rule of agents, in NumPy."""

import numpy as np
from harness import Array

CHECKED_AGENTS = 5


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


def checked_agents(count: int) -> list[int]:
    return [int(h) for h in np.linspace(0, count - 1, CHECKED_AGENTS)]


def our_links(count: int, probability: float) -> dict[int, Array]:
    """Those of the checked agents, at the first step and the default seed."""
    return {h: drawn_links(0, 0, h, count, probability) for h in checked_agents(count)}
