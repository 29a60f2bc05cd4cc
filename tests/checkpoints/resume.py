"""Checkpoints that release 0.1.0 wrote must resume, and give an unbroken run's results.

`resume.py --write PROGRAM` makes them anew with that release's program. It needs strace.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

SAVED = Path(__file__).resolve().parent / "0.1.0"


def values(*shape):
    """From 0 to 1, by integer arithmetic, so that they are the same bits everywhere."""
    index = np.arange(1, np.prod(shape) + 1, dtype="uint64")
    return (index * index * 2654435761 % 65521).reshape(shape) / 65536


def tridiagonal(count, dims):
    return (np.eye(dims, k=1) + np.eye(dims, k=-1)) * values(count, 1, 1) + 3 * np.eye(dims)


CHI = 100 + 10.0 * np.arange(31)
CASES = {
    "search": {"gallery": values(700, 5), "queries": values(3, 5) - 0.5, "top": 4},
    "search-threshold": {"gallery": values(700, 5), "queries": values(3, 5), "threshold": 1.5},
    "tones": {"freqs": 90 * values(20), "amps": values(20), "times": values(300)},
    "tones-mask": {"mask": np.array([[10, -60], [1000, -90]]), "times": values(300)},
    "gaussian": {"data": values(1500, 2), "means": values(2, 2), "covariances": tridiagonal(2, 2)},
    "gaussian-singular": {
        "data": values(1500, 2),
        "means": values(2, 2),
        "variances": np.array([[1, 0], [1, 2]]),
        "allow-singular": True,
    },
    "cholesky": {"matrices": tridiagonal(40, 24)},
    "agents": {"theta": values(150), "confidence": values(150), "steps": 5, "history": True},
    "bincount": {"values": (values(300_000) * 9).astype(int), "weights": values(300_000)},
    "reduce": {"values": values(9000, 3), "axis": 0},
    "filter": {"table": {"x": values(40_000)}, "where": "x<0.01"},
    "limber": {
        "chi": CHI,
        "windows": values(2, 31),
        "wavenumbers": 2.0 ** np.arange(-12, 4),
        "power": 1 + values(31, 16),
        "ells": np.arange(2, 200),
    },
}
# What gives that release's results today.
FORMER_DEFAULTS = {
    "tones-mask": ["--count", "10000"],
    "gaussian-singular": ["--off-support", "ignore"],
}


def words_of(name):
    words = [name.split("-")[0], "--backend", "cpu", "--quiet"]
    for option, value in CASES[name].items():
        if isinstance(value, dict):
            np.savez(option, **value)
            value = f"{option}.npz"
        elif isinstance(value, np.ndarray):
            np.save(option, value)
            value = f"{option}.npy"
        words += [f"--{option}"] if value is True else [f"--{option}", str(value)]
    return words


def write_all(program):
    # A stop during the first save lets one more slice of work finish.
    stopping = ["strace", "-o", os.devnull, "-e", "inject=fsync:signal=USR2:when=1"]
    for name in CASES:
        shutil.rmtree(SAVED / name, ignore_errors=True)
        words = [*words_of(name), "--checkpoint", SAVED / name, "--out", "out"]
        assert subprocess.run([*stopping, program, *words]).returncode == 75, name


class Resume(unittest.TestCase):
    def test_every_job(self):
        for name in CASES:
            with self.subTest(name):
                words = ["shardrun", *words_of(name), "--overwrite"]
                former = FORMER_DEFAULTS.get(name, [])
                subprocess.run([*words, *former, "--out", "unbroken"], check=True)
                shutil.copytree(SAVED / name, name)
                resuming = ["--checkpoint", name, "--out", "resumed"]
                subprocess.run(["mpirun", "-n", "2", *words, *resuming], check=True)
                report = json.loads(Path("resumed/report.json").read_text())
                self.assertTrue(report["resumed"])
                self.assertTrue(report["files"])
                # The saved part was rounded by another processor, where the job allows that.
                is_exact = name.startswith(("search", "bincount", "reduce", "filter"))
                slack = 0 if is_exact else 1e-7 if name.startswith("tones") else 1e-11
                for path in Path("unbroken").glob("*.npy"):
                    found = np.load(f"resumed/{path.name}")
                    np.testing.assert_allclose(found, np.load(path), slack, slack, strict=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if sys.argv[1:2] == ["--write"]:
            write_all(sys.argv[2])
        else:
            unittest.main()
