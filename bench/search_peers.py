"""Exact search with NumPy, SimSIMD and FAISS.

As a script it is the peer's whole process: search_peers.py numpy|faiss GALLERY QUERIES OUT
A threshold may follow for numpy, which otherwise keeps the top 10.
"""

import os
import sys
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK_SCORES = 1 << 21
CORES = len(os.sched_getaffinity(0))


def unit_rows(rows: Array) -> Array:
    return np.asarray(rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None])


class Numpy:
    """Blocked products, and selection that looks only at scores above the best K so far."""

    def __init__(self, gallery: Array, metric: str) -> None:
        self.gallery = gallery
        self.bias = np.einsum("ij,ij->i", gallery, gallery) / 2 if metric == "l2" else None

    def products(self, queries: Array, rows: Array) -> Array:
        return np.asarray(queries @ rows.T)

    def scores(self, queries: Array, rows: slice) -> Array:
        scores = self.products(queries, self.gallery[rows])
        if self.bias is not None:
            scores -= self.bias[rows]
        return scores

    def top(self, queries: Array, k: int) -> Array:
        count = len(queries)
        block = max(BLOCK_SCORES // count, k, 2048)
        first = self.scores(queries, slice(0, block if count > 1 else 1 << 16))
        rows = np.argpartition(first, -k)[:, -k:]
        best = np.take_along_axis(first, rows, 1)
        for start in range(first.shape[1], len(self.gallery), block):
            scores = self.scores(queries, slice(start, start + block))
            places = np.flatnonzero(scores > best.min(1, keepdims=True))
            owners = np.concatenate([np.repeat(np.arange(count), k), places // scores.shape[1]])
            values = np.concatenate([best.ravel(), scores.ravel()[places]])
            order = np.lexsort((-values, owners))
            kept = order[np.searchsorted(owners[order], np.arange(count))[:, None] + np.arange(k)]
            rows = np.concatenate([rows.ravel(), start + places % scores.shape[1]])[kept]
            best = values[kept]
        return np.take_along_axis(rows, np.argsort(-best), 1)

    def above(self, queries: Array, threshold: float) -> Array:
        cut: Array | float = threshold
        if self.bias is not None:
            cut = ((queries * queries).sum(1, keepdims=True) - threshold**2) / 2
        return np.flatnonzero(self.scores(queries, slice(None)) >= cut) % len(self.gallery)


class Simsimd(Numpy):
    """Its float32 products on all cores, by its own threads or Python's; NumPy selects."""

    def __init__(self, gallery: Array, metric: str, own_threads: bool) -> None:
        from concurrent.futures import ThreadPoolExecutor

        super().__init__(gallery, metric)
        self.pool = None if own_threads else ThreadPoolExecutor(CORES)

    def products(self, queries: Array, rows: Array) -> Array:
        cdist = import_module("simsimd").cdist
        # With the gallery first, each row is read once for all the queries.
        out = np.empty((len(rows), len(queries)), np.float32)
        if self.pool is None or len(rows) < CORES:
            cdist(rows, queries, "dot", threads=CORES, out=out)
        else:
            parts = np.array_split(rows, CORES), np.array_split(out, CORES)
            list(self.pool.map(lambda some, to: cdist(some, queries, "dot", out=to), *parts))
        return np.ascontiguousarray(out.T)


class Faiss:
    """A flat index."""

    def __init__(self, gallery: Array, metric: str) -> None:
        import faiss

        self.is_l2 = metric == "l2"
        self.index = (faiss.IndexFlatL2 if self.is_l2 else faiss.IndexFlatIP)(gallery.shape[1])
        self.index.add(gallery)

    def top(self, queries: Array, k: int) -> Array:
        return np.asarray(self.index.search(queries, k)[1])

    def above(self, queries: Array, threshold: float) -> Array:
        radius = threshold**2 if self.is_l2 else threshold
        return np.asarray(self.index.range_search(queries, radius)[2])


def main(peer: str, gallery_path: str, queries_path: str, out: str, threshold: str = "") -> None:
    gallery = np.load(gallery_path, mmap_mode="r")
    queries = np.load(queries_path)
    if peer == "numpy":
        search = Numpy(gallery, "dot")
        found = search.above(queries, float(threshold)) if threshold else search.top(queries, 10)
        np.save(out, found)
    else:
        import faiss

        # knn spares the index's copy of the gallery.
        np.save(out, faiss.knn(queries, gallery, 10, faiss.METRIC_INNER_PRODUCT)[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
