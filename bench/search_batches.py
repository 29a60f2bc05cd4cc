"""The rows for many queries at once: real sentences, all pairs, and points assigned to centres."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import numpy as np
import sentences
from harness import Array, Arrays, Bench, best_seconds, require
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from search import Case, compare, exact_merits, faiss_seconds
from search_answers import Answers
from search_peers import CORES, Faiss, unit_rows
from search_shapes import normal

QUERIES = 1000
PAIRED_ROWS = 60_000
PAIR_COSINE = 0.9
CENTRES = 256
SAMPLED_ROWS = 500
# So that a block's scores stay in the cache.
BLOCK_POINTS = 512


def sample(rows: int) -> Array:
    return np.unique(np.linspace(0, rows - 1, SAMPLED_ROWS).astype(np.int64))


def compare_top(bench: Bench) -> None:
    """It takes all the embeddings that are kept, so `sentences.py COUNT` sets its size."""
    rows = max(bench.size(max(sentences.kept(), sentences.DEFAULT_COUNT) - QUERIES), 100)
    case = Case(f"{rows:,} sentences, {QUERIES:,} queries", QUERIES, 7, peers=("FAISS",))
    if bench.wants(f"search {case.label}, cosine"):
        vectors = sentences.load()
        compare(bench, bench.save("gallery", vectors[:rows]), vectors[-QUERIES:], "cosine", [case])


def check_pairs(gallery: Array, outputs: Arrays, label: str) -> None:
    """Every pair's score, every group, and all the partners of some rows."""
    first, second, scores = outputs["first"], outputs["second"], outputs["scores"]
    rows = len(gallery)
    is_once = np.all(first < second) and len(np.unique(first * rows + second)) == len(first)
    require(is_once, f"{label}: repeated pairs")
    units = unit_rows(gallery.astype(np.float64))
    for start in range(0, len(first), 4096):
        some = slice(start, start + 4096)
        exact = np.einsum("ij,ij->i", units[first[some]], units[second[some]])
        require(np.allclose(scores[some], exact, 1e-12, 0), f"{label}: scores")
    require(np.all(scores >= PAIR_COSINE), f"{label}: threshold")

    links = coo_array((scores, (first, second)), shape=(rows, rows))
    both_ways = (links + links.T).tocsr()
    sampled = sample(rows)
    wanted = units[sampled] @ units.T >= PAIR_COSINE
    wanted[np.arange(len(sampled)), sampled] = False
    require(np.array_equal(both_ways[sampled].toarray() > 0, wanted), f"{label}: partners")
    groups = connected_components(links, directed=False)[1]
    lowest = np.unique(groups, return_index=True)[1]
    require(np.array_equal(outputs["groups"], lowest[groups]), f"{label}: groups")


def compare_pairs(bench: Bench) -> None:
    rows = bench.size(PAIRED_ROWS)
    label = f"search all pairs of {rows:,} sentences, cosine {PAIR_COSINE}"
    if not bench.wants(label):
        return
    gallery = sentences.load()[:rows]
    words = ["search", "--gallery", bench.save("gallery", gallery), "--metric", "cosine"]
    ours = bench.run([*words, "--self", "--threshold", PAIR_COSINE, "--pairs"])
    check_pairs(gallery, ours.outputs, label)
    peer = best_seconds(partial(Faiss(gallery, "cosine").above, gallery, PAIR_COSINE))
    note = (
        f"prepare {ours.report['seconds']['prepare']:.2f} s, {len(ours.outputs['first']):,} pairs"
    )
    bench.row(label, ours.seconds, {"FAISS": peer}, 25, note)


def nearest_centres(centres: Array, points: Array) -> Array:
    """NumPy at its best: a thread for each core, and the centres' lengths inside the product."""
    weights = np.vstack([centres.T, -np.einsum("ij,ij->i", centres, centres) / 2])

    def assign(some: Array, nearest: Array) -> None:
        padded = np.ones((BLOCK_POINTS, len(weights)), np.float32)
        scores = np.empty((BLOCK_POINTS, len(centres)), np.float32)
        for start in range(0, len(some), BLOCK_POINTS):
            count = min(BLOCK_POINTS, len(some) - start)
            padded[:count, :-1] = some[start : start + count]
            np.matmul(padded, weights, out=scores)
            scores[:count].argmax(1, out=nearest[start : start + count])

    nearest = np.empty(len(points), np.intp)
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(assign, np.array_split(points, CORES), np.array_split(nearest, CORES)))
    return nearest


def compare_assignment(bench: Bench, dims: int) -> None:
    count = bench.size(1_000_000)
    label = f"search {count:,} points, {CENTRES} centres x {dims}, l2"
    if not bench.wants(label):
        return
    centres, points = normal(CENTRES, dims), normal(count, dims)
    arrays = bench.options({"gallery": centres, "queries": points})
    ours = bench.run(["search", *arrays, "--metric", "l2", "--top", 1])
    sampled = sample(count)
    merits = exact_merits(centres, points[sampled], "l2")
    Answers(dict(zip(sampled.tolist(), merits, strict=True)), "l2", 1).check(ours.outputs, label)

    times = {"FAISS": faiss_seconds(partial(Faiss(centres, "l2").top, points, 1), count)}
    with import_module("threadpoolctl").threadpool_limits(1, "blas"):
        times["NumPy"] = best_seconds(partial(nearest_centres, centres, points))
        agrees = nearest_centres(centres, points) == ours.outputs["indices"][:, 0]
    require(np.mean(agrees) > 0.999, label)
    bench.row(label, ours.seconds, times, 2)


def run(bench: Bench) -> None:
    compare_top(bench)
    compare_pairs(bench)
    for dims in (32, 2):
        compare_assignment(bench, dims)
