"""The rows for search: its targets, whole processes, and shapes that it was not tuned for."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import search_peers
from harness import Array, Bench, best_seconds, execute, require
from search_answers import THRESHOLDS, Answers
from search_peers import Faiss, Numpy, Simsimd, unit_rows
from search_shapes import SHAPES

Times = dict[str, float]

METRICS = ("dot", "cosine", "l2")
CHECKED_QUERIES = 4
# With more, a matrix product is far ahead of SimSIMD.
FEW_QUERIES = 16


@dataclass
class Case:
    label: str
    queries: int
    target: float
    # With none, the metric's threshold selects.
    top: int | None = 10
    is_resident: bool = False
    peers: tuple[str, ...] = ("FAISS", "NumPy")

    def selection(self, metric: str) -> list[object]:
        return ["--top", self.top] if self.top else ["--threshold", THRESHOLDS[metric]]


def exact_merits(gallery: Array, queries: Array, metric: str) -> Array:
    """Every score in float64, with distances negated."""
    queries = queries.astype(np.float64)
    merits = np.empty((len(queries), len(gallery)))
    for start in range(0, len(gallery), 2048):
        rows = gallery[start : start + 2048].astype(np.float64)
        if metric == "l2":
            block = np.array([-np.sqrt(np.einsum("ij,ij->i", d := rows - q, d)) for q in queries])
        else:
            block = queries @ rows.T if metric == "dot" else unit_rows(queries) @ unit_rows(rows).T
        merits[:, start : start + 2048] = block
    return merits


def faiss_seconds(work: Callable[[], object], queries: int) -> float:
    """With a few queries, the better of FAISS's own loops and its BLAS path."""
    default = faiss.cvar.distance_compute_blas_threshold
    times = []
    for threshold in {default, 1} if queries > 1 else {default}:
        faiss.cvar.distance_compute_blas_threshold = threshold
        times.append(best_seconds(work))
    faiss.cvar.distance_compute_blas_threshold = default
    return min(times)


def peer_seconds(gallery: Array, asked: Array, metric: str, cases: list[Case]) -> list[Times]:
    """For each case, its peers' times. The rows are float32, and for the cosine of unit length."""
    peers: list[tuple[str, Faiss | Numpy]] = [
        ("FAISS", Faiss(gallery, metric)),
        ("NumPy", Numpy(gallery, metric)),
        *(("SimSIMD", Simsimd(gallery, metric, own_threads)) for own_threads in (True, False)),
    ]
    all_times = []
    for case in cases:
        times: Times = {}
        for name, peer in peers:
            if name in case.peers or (name == "SimSIMD" and case.queries <= FEW_QUERIES):
                work = (
                    partial(peer.top, asked[: case.queries], case.top)
                    if case.top
                    else partial(peer.above, asked[: case.queries], THRESHOLDS[metric])
                )
                took = faiss_seconds(work, case.queries) if name == "FAISS" else best_seconds(work)
                times[name] = min(took, times.get(name, took))
        all_times.append(times)
    return all_times


def compare(bench: Bench, path: Path, queries: Array, metric: str, cases: list[Case]) -> None:
    cases = [case for case in cases if bench.wants(f"search {case.label}, {metric}")]
    if not cases:
        return
    stored = np.load(path, mmap_mode="r")
    merits = exact_merits(stored, queries[:CHECKED_QUERIES], metric)
    # The peers get their gallery in memory, as float32, and normalised beforehand.
    prepared = unit_rows if metric == "cosine" else np.array
    gallery = prepared(stored.astype(np.float32, copy=False))
    all_times = peer_seconds(gallery, prepared(queries.astype(np.float32)), metric, cases)
    for case, times in zip(cases, all_times, strict=True):
        words = ["search", "--gallery", path, "--metric", metric]
        words += ["--queries", bench.save("queries", queries[: case.queries])]
        words += case.selection(metric)
        ours = bench.run(words, resident=["--method", "screen"] if case.is_resident else [])
        answers = Answers(dict(enumerate(merits[: case.queries])), metric, case.top)
        answers.check(ours.outputs, case.label)
        peak = ours.report["per_rank"][0]["peak_memory"]
        require(peak <= len(stored) * (stored.shape[1] + 64) + 200e6, f"memory of {case.label}")
        note = f"prepare {ours.report['seconds']['prepare']:.2f} s, {peak / 1e6:.0f} MB"
        bench.row(f"search {case.label}, {metric}", ours.seconds, times, case.target, note)


def compare_processes(bench: Bench, label: str, path: Path, queries: Array) -> None:
    if not bench.wants(label):
        return
    asked = bench.save("queries", queries)
    outs = {name: bench.folder / f"{name}.npy" for name in ("FAISS", "NumPy")}
    scripts = {
        name: [search_peers.__file__, name.lower(), path, asked, outs[name]] for name in outs
    }
    bench.compare_process(label, ["search", "--gallery", path, "--queries", asked], scripts)
    for out in outs.values():
        require(np.mean(np.load(out) == np.load(bench.folder / "out/indices.npy")) > 0.99, label)


def faces(bench: Bench, rows: int) -> tuple[Path, Array]:
    folder = bench.folder / "faces"
    sizes = ["--rows", bench.size(rows), "--queries", 1000]
    execute(["shardrun", "generate", "search", *sizes, "--out", folder, "--overwrite", "--quiet"])
    os.sync()  # Or the disk's work would fall into the timings.
    return folder / "gallery.npy", np.load(folder / "queries.npy")


def run_targets(bench: Bench) -> None:
    path, queries = faces(bench, 5_000_000)
    few = [
        Case("5M x 256, 1 query, top 10", 1, 4, is_resident=True),
        Case("5M x 256, 1 query, threshold", 1, 4, top=None, is_resident=True),
        Case("5M x 256, 16 queries", 16, 6, is_resident=True),
    ]
    for metric in METRICS:
        compare(bench, path, queries, metric, few)
    compare_processes(bench, "search process 5M x 256, 1 query", path, queries[:1])
    compare_processes(bench, "search process 5M x 256, 16 queries", path, queries[:16])

    path, queries = faces(bench, 1_000_000)
    many = Case("1M x 256, 1,000 queries", 1000, 4, peers=("FAISS",))
    for metric in METRICS:
        compare(bench, path, queries, metric, [many])
    compare_processes(bench, "search process 1M x 256, 1,000 queries", path, queries)
    words = ["search", "--gallery", path, "--queries", bench.save("queries", queries)]
    bench.compare_ranks("search on 2 ranks, 1,000 queries", words)


def run_other_shapes(bench: Bench) -> None:
    for shape in SHAPES:
        case = Case(shape.label(bench), shape.queries, 1, shape.top)
        if bench.wants(f"search {case.label}, {shape.metric}"):
            gallery, queries = shape.make(bench)
            compare(bench, bench.save("gallery", gallery), queries, shape.metric, [case])
