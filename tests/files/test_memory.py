"""--memory holds for every format, also where TMPDIR is in memory."""

import os
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pandas as pd
from support import RANDOM, FileCase

# The cap, and the process with a format's libraries.
MOST = (8 + 24) << 20


class Memory(FileCase):
    def test_every_format(self):
        rows = RANDOM.integers(0, 9, (100_000, 100)).astype("float32")
        np.savez_compressed("a.npz", rows)
        np.save("a.npy", np.asfortranarray(rows))
        frame = pd.DataFrame(rows.astype("int8")).add_prefix("x")
        frame.to_csv("a.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
        pd.DataFrame({"x": list(rows.astype("int8"))}).to_json(
            "a.jsonl", orient="records", lines=True
        )
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("gzip", data=rows, compression=1)
            tiny = file.create_dataset("tiny", (100_001, 100), "f4", chunks=(1, 100), fillvalue=0)
            for start in range(0, 100_000, 10_000):
                tiny[start : start + 10_000] = rows[start : start + 10_000]
        for name in ("a.npz", "a.npy", "a.csv.gz", "a.jsonl:x", "a.h5:gzip", "a.h5:tiny"):
            with self.subTest(name):
                found = self.outputs("reduce", "--values", name, "--memory", "8M")
                self.assertEqual(found["sum"], rows.sum(dtype=float))
                self.assertLess(self.report()["per_rank"][0]["peak_memory"], MOST)

    def test_decoded_values_stay_out_of_a_folder_in_memory(self):
        if os.getuid() != 0:
            self.skipTest("it needs to mount a small tmpfs")
        np.savez_compressed("a.npz", np.ones(3_000_000))
        Path("small").mkdir()
        mounting = 'mount -t tmpfs -o size=1M none small && exec "$@"'
        self.launcher = ["unshare", "-m", "sh", "-c", mounting, "sh"]
        with mock.patch.dict(os.environ, TMPDIR=str(Path("small").absolute())):
            self.assertEqual(self.outputs("reduce", "--values", "a.npz")["sum"], 3_000_000)
