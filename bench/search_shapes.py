"""Shapes and kinds of data that search was not tuned for."""

from dataclasses import dataclass

import numpy as np
from harness import Array, Bench

RANDOM = np.random.default_rng(0)


def normal(rows: int, dims: int) -> Array:
    return RANDOM.standard_normal((rows, dims), dtype=np.float32)


def clustered(rows: int, dims: int) -> Array:
    return np.asarray(normal(50, dims)[RANDOM.integers(50, size=rows)] + 0.3 * normal(rows, dims))


def skewed(rows: int, dims: int) -> Array:
    return np.asarray(normal(rows, dims) / np.arange(1, dims + 1, dtype=np.float32) ** 0.75 + 3)


def as_bytes(rows: int, dims: int) -> Array:
    return np.asarray(np.minimum(30 * normal(rows, dims) ** 2, 255), dtype=np.uint8)


def as_half(rows: int, dims: int) -> Array:
    return normal(rows, dims).astype(np.float16)


def as_double(rows: int, dims: int) -> Array:
    return RANDOM.standard_normal((rows, dims))


KINDS = {
    "normal": normal,
    "clustered": clustered,
    "skewed": skewed,
    "uint8": as_bytes,
    "float16": as_half,
    "float64": as_double,
}


@dataclass
class Shape:
    kind: str
    full_rows: int
    dims: int
    queries: int
    top: int
    metric: str
    # Time on a GPU is dear, so it gets only some of the shapes.
    on_gpu: bool = False

    def rows(self, bench: Bench) -> int:
        return max(bench.size(self.full_rows), 2000)

    def label(self, bench: Bench) -> str:
        return f"{self.kind} {self.rows(bench)}x{self.dims}, {self.queries} q, top {self.top}"

    def make(self, bench: Bench) -> tuple[Array, Array]:
        """The gallery and the queries."""
        rows = self.rows(bench)
        both = KINDS[self.kind](rows + self.queries, self.dims)
        return both[:rows], both[rows:]


SHAPES = [
    Shape("normal", 2_000, 37, 100, 10, "l2"),
    Shape("normal", 2_000, 64, 20_000, 5, "dot"),
    Shape("normal", 2_000_000, 3, 200, 10, "l2"),
    Shape("normal", 500_000, 100, 1, 10, "cosine"),
    Shape("normal", 500_000, 100, 5, 10, "dot"),
    Shape("normal", 500_000, 100, 200, 1000, "dot", on_gpu=True),
    Shape("normal", 100_000, 1536, 300, 10, "cosine", on_gpu=True),
    Shape("clustered", 500_000, 128, 300, 10, "l2", on_gpu=True),
    Shape("skewed", 500_000, 384, 300, 100, "l2"),
    Shape("uint8", 1_000_000, 128, 300, 10, "l2", on_gpu=True),
    Shape("float16", 300_000, 768, 50, 10, "dot"),
    Shape("float64", 300_000, 200, 300, 10, "cosine"),
]
