"""Running the command on files in a temporary folder."""

import json
import os
import resource
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(0, 100, (700, 6)).astype("float32")


def limit() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


class FileCase(unittest.TestCase):
    launcher = ()

    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        np.save("queries.npy", ROWS[:3])

    def run_job(self, *words, ranks=1):
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else self.launcher
        options = ["--out", "out", "--overwrite", "--backend", "cpu", "--threads", "2"]
        command = [*launcher, "shardrun", *words, *options]
        return subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=60,
            preexec_fn=limit if ranks == 1 else None,
        )

    def outputs(self, *words, ranks=1):
        finished = self.run_job(*words, ranks=ranks)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        return {path.stem: np.load(path) for path in Path("out").glob("*.npy")}

    def expect_rows(self, location, rows=ROWS, queries="queries.npy", ranks=1):
        with self.subTest(location):
            found = self.outputs(
                "search",
                "--gallery",
                location,
                "--queries",
                queries,
                "--top",
                str(len(rows)),
                ranks=ranks,
            )
            scores = ROWS[:3].astype(float) @ rows.astype(float).T
            np.testing.assert_array_equal(
                np.take_along_axis(scores, found["indices"], 1), found["scores"]
            )

    def expect_refusal(self, location, *parts):
        with self.subTest(location):
            finished = self.run_job("search", "--gallery", location, "--self")
            self.assertEqual(finished.returncode, 2, finished.stderr)
            self.assertEqual(finished.stderr.count("\n"), 1, finished.stderr)
            for part in parts:
                self.assertIn(part, finished.stderr)

    def table_in(self, location):
        """Each element as it was read: the least of one is itself."""
        return self.outputs("reduce", "--values", f"stack:{location}", "--axis", "0")["min"]

    def expect_table(self, location, table):
        with self.subTest(location):
            np.testing.assert_array_equal(self.table_in(location), np.asarray(table), strict=True)

    def report(self):
        return json.loads(Path("out/report.json").read_text())
