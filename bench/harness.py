"""Timing shardrun and its peers, and printing the comparison."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Words = Sequence[object]

REPEATS = 5
# A peer that is this slow is run twice only: once to warm it, and once more.
SLOW_SECONDS = 5.0
# Long enough for a peer's idle threads to stop spinning.
SETTLE_SECONDS = 0.3


def best_seconds(work: Callable[[], object]) -> float:
    """The fastest of several calls."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < REPEATS and (len(times) < 2 or min(times) < SLOW_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def execute(words: Words, folder: Path | None = None, limit: float | None = None) -> bytes:
    return subprocess.check_output([str(word) for word in words], cwd=folder, timeout=limit)


def load_arrays(folder: Path) -> dict[str, Array]:
    return {path.stem: np.load(path) for path in folder.glob("*.npy")}


class WrongResultError(Exception):
    pass


def require(holds: object, failure: str) -> None:
    if not holds:
        raise WrongResultError(failure)


@dataclass
class Run:
    """A finished run of shardrun."""

    report: dict[str, Any]
    outputs: dict[str, Array]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        return cls(json.loads((folder / "report.json").read_text()), load_arrays(folder))

    @property
    def seconds(self) -> float:
        return float(min(self.report["seconds"]["runs"]))


@dataclass
class Bench:
    """One benchmark's scratch folder, choice of rows, and missed targets."""

    backend: ClassVar[str] = "cpu"

    folder: Path
    shrink: int
    only: str
    times_library: bool = False
    success: str = "All targets were met"
    call_seconds: float = 0
    rows: int = 0
    misses: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def wants(self, label: str) -> bool:
        return self.only in label

    def size(self, full: int) -> int:
        return max(full // self.shrink, 1)

    def save(self, name: str, values: Array) -> Path:
        path = self.folder / f"{name}.npy"
        np.save(path, values)
        return path

    def options(self, arrays: dict[str, Array]) -> list[object]:
        """Save each array, and name it to the option of the same name."""
        return [word for name in arrays for word in (f"--{name}", self.save(name, arrays[name]))]

    def command(self, words: Words, ranks: int = 1) -> list[object]:
        launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
        common = ["--backend", self.backend, "--out", self.folder / "out", "--overwrite", "--quiet"]
        return [*launcher, "shardrun", *words, *common]

    def run(self, words: Words, ranks: int = 1, resident: Words = ()) -> Run:
        """`resident` are options for many runs on one input, which a single call would not take."""
        os.sync()  # Or writing out the inputs would fall into the timings.
        time.sleep(SETTLE_SECONDS)
        execute(self.command([*words, *resident, "--repeat", REPEATS], ranks))
        if self.times_library and ranks == 1:
            call = ["time_library", *words, "--backend", self.backend, "--repeat", REPEATS]
            self.call_seconds = float(execute(call))
        return Run.read(self.folder / "out")

    def judge(self, label: str, ratio: float, target: float) -> str:
        """Count a row, and return its columns for the ratio, the target and the verdict."""
        self.rows += 1
        if ratio < target:
            self.misses.append(label)
        verdict = "ok" if ratio >= target else "MISSED"
        return f"{math.floor(ratio * 100) / 100:7.2f}x  target {target:<5.3g}{verdict:<7}"

    def row(
        self, label: str, ours: float, peers: dict[str, float], target: float, note: str = ""
    ) -> None:
        """Print ours against the fastest of the peers."""
        peer = min(peers, key=peers.__getitem__)
        verdict = self.judge(label, peers[peer] / ours, target)
        if self.call_seconds and peer != "2 threads":
            note += (
                f" library call {self.call_seconds:.4f} s, {peers[peer] / self.call_seconds:.2f}x"
            )
        self.call_seconds = 0
        print(
            f"{label:<50}{ours:9.4f} s  {peer:>9}{peers[peer]:9.4f} s {verdict}{note}", flush=True
        )

    def compare_process(self, label: str, words: Words, scripts: Mapping[str, Words]) -> None:
        """Time whole processes. Each peer's script runs in the scratch folder."""
        if self.wants(label):
            ours = best_seconds(partial(execute, self.command(words)))
            runs = {peer: [sys.executable, *script] for peer, script in scripts.items()}
            times = {peer: best_seconds(partial(execute, runs[peer], self.folder)) for peer in runs}
            self.row(label, ours, times, 1)

    def compare_ranks(self, label: str, words: Words) -> None:
        """Two ranks of one thread should stay within 15% of one rank of two."""
        if self.wants(label):
            threads = self.run([*words, "--threads", 2])
            ranks = self.run([*words, "--threads", 1], ranks=2)
            for name, values in threads.outputs.items():
                require(np.allclose(values, ranks.outputs[name], rtol=0, atol=1e-7), label)
            self.row(label, ranks.seconds, {"2 threads": threads.seconds}, 1 / 1.15)


def generate(bench: Bench, job: str, sizes: Words) -> dict[str, Array]:
    folder = bench.folder / "generated"
    execute(["shardrun", "generate", job, *sizes, "--out", folder, "--overwrite", "--quiet"])
    return load_arrays(folder)
