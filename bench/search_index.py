"""The rows for a saved index: building it, single queries, and adding a row."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import search_peers
from harness import Array, Bench, best_seconds, execute, load_arrays, require
from search import Case, exact_merits, faces, peer_seconds
from search_answers import THRESHOLDS, Answers
from search_peers import unit_rows

# The rows are of unit length, so this is the cosine, and no peer has to normalise.
METRIC = "dot"
ADD_SECONDS = 0.010
BUILD = "search index 5M x 256, build"
ABOVE = Case("search index 5M x 256, 1 query, threshold", 1, 20, top=None)
TOP = Case("search index 5M x 256, 1 query, top 10", 1, 7)
PROCESS = "search index process 5M x 256, threshold"
ADD_REQUEST = "search index 5M x 256, add a row, request"
ADD_PROCESS = "search index 5M x 256, add a row, process"


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def sync_seconds(bench: Bench, files: int) -> float:
    """What the disk takes to make short writes to `files` files last, and then to rename one."""
    with TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        paths = [folder / str(number) for number in range(files)]

        def commit() -> None:
            for path in paths:
                with path.open("ab") as file:
                    file.write(bytes(1024))
            for path in [*paths, folder]:
                flush(path)
            paths[-1].replace(folder / "committed")
            flush(folder)

        return best_seconds(commit)


class Index:
    """A saved index, one query, and that query's float64 score for every row."""

    def __init__(self, bench: Bench, gallery: Path, query: Array) -> None:
        self.bench = bench
        self.gallery = gallery
        self.query = query
        self.query_path = bench.save("queries", query)
        self.folder = bench.folder / "index"
        self.random = np.random.default_rng(0)
        words = ["shardrun", "index", "--gallery", gallery, "--metric", METRIC]
        start = time.perf_counter()
        execute([*words, "--out", self.folder, "--overwrite", "--quiet"])
        self.build_seconds = time.perf_counter() - start
        self.merits = exact_merits(np.load(gallery, mmap_mode="r"), query, METRIC)[0]
        self.added: list[Array] = []

    def words(self, case: Case) -> list[object]:
        words = ["search", "--index", self.folder, "--queries", self.query_path]
        return [*words, *case.selection(METRIC)]

    def check(self, case: Case, label: str) -> None:
        """The results of the latest search."""
        added = [exact_merits(row, self.query, METRIC)[0] for row in self.added]
        answers = Answers({0: np.concatenate([self.merits, *added])}, METRIC, case.top)
        answers.check(load_arrays(self.bench.folder / "out"), label)

    def files(self) -> dict[Path, os.stat_result]:
        return {path: path.stat() for path in self.folder.rglob("*") if path.is_file()}

    def report_build(self) -> None:
        execute(self.bench.command(self.words(TOP)))
        self.check(TOP, BUILD)
        size = sum(status.st_size for status in self.files().values())
        share = size / self.gallery.stat().st_size
        self.bench.rows += 1
        print(f"{BUILD:<50}{self.build_seconds:9.4f} s  {share:.2f} times the gallery's bytes")

    def compare_resident(self, cases: list[Case]) -> None:
        runs = []
        for case in cases:
            runs.append(self.bench.run(self.words(case), resident=["--method", "screen"]))
            self.check(case, case.label)
        # A library call would open the index each time.
        self.bench.call_seconds = 0
        # The peers come last, since their copies may push the index out of memory.
        all_times = peer_seconds(np.load(self.gallery), self.query, METRIC, cases)
        for case, ours, times in zip(cases, runs, all_times, strict=True):
            note = f"prepare {ours.report['seconds']['prepare']:.2f} s"
            self.bench.row(case.label, ours.seconds, times, case.target, note)

    def compare_process(self) -> None:
        ours = best_seconds(partial(execute, self.bench.command(self.words(ABOVE))))
        self.check(ABOVE, PROCESS)
        out = self.bench.folder / "NumPy.npy"
        script = [search_peers.__file__, "numpy", self.gallery, self.query_path, out]
        peer = best_seconds(partial(execute, [sys.executable, *script, THRESHOLDS[METRIC]]))
        found = np.load(self.bench.folder / "out/indices.npy")
        require(np.array_equal(np.load(out), np.sort(found)), PROCESS)
        self.bench.row(PROCESS, ours, {"NumPy": peer}, 10)

    def new_row(self) -> Array:
        """One so near to the query that later searches must find it."""
        noise = self.random.standard_normal(self.query.shape, dtype=np.float32)
        self.added.append(unit_rows(self.query + noise / 100))
        return self.added[-1]

    def time_adding(self, label: str, add: Callable[[], object]) -> None:
        os.sync()
        before = {path: status.st_mtime_ns for path, status in self.files().items()}
        ours = best_seconds(add)
        written = sum(now.st_mtime_ns != before.get(path) for path, now in self.files().items())
        execute(self.bench.command(self.words(ABOVE)))
        self.check(ABOVE, label)
        sync = sync_seconds(self.bench, written)
        note = f"{ours * 1e3:.1f} ms; syncing {written} files takes {sync * 1e3:.1f} ms"
        self.bench.row(label, ours, {"allowed": ADD_SECONDS + sync}, 1, note)

    def add_by_request(self) -> None:
        words = ["shardrun", "search", "--index", str(self.folder), "--queries", "-", "--quiet"]
        words += ["--backend", self.bench.backend]
        pipe = subprocess.PIPE
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True) as server:

            def add() -> None:
                assert server.stdin and server.stdout
                print(json.dumps({"add": self.new_row().tolist()}), file=server.stdin, flush=True)
                reply = json.loads(server.stdout.readline())
                size = len(self.merits) + len(self.added)
                require(reply == {"ids": [size - 1], "size": size}, f"{ADD_REQUEST}: {reply}")

            add()  # This one waits for the start.
            self.time_adding(ADD_REQUEST, add)
        require(server.returncode == 0, ADD_REQUEST)

    def add_by_process(self) -> None:
        words = ["shardrun", "index", "--update", self.folder, "--quiet", "--add"]
        self.time_adding(
            ADD_PROCESS, lambda: execute([*words, self.bench.save("row", self.new_row())])
        )


def run(bench: Bench) -> None:
    if not any(
        map(bench.wants, (BUILD, ABOVE.label, TOP.label, PROCESS, ADD_REQUEST, ADD_PROCESS))
    ):
        return
    gallery, queries = faces(bench, 5_000_000)
    index = Index(bench, gallery, queries[:1])
    if bench.wants(BUILD):
        index.report_build()
    if bench.wants(PROCESS):
        index.compare_process()
    if cases := [case for case in (ABOVE, TOP) if bench.wants(case.label)]:
        index.compare_resident(cases)
    if bench.wants(ADD_REQUEST):
        index.add_by_request()
    if bench.wants(ADD_PROCESS):
        index.add_by_process()
    shutil.rmtree(index.folder)
