"""Parquet as pyarrow and pandas write it."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from support import RANDOM, ROWS, FileCase


def lists(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def write(path, options=None, **columns):
    pq.write_table(pa.table(columns), path, **(options or {}))


class Parquet(FileCase):
    def test_lists_of_every_type_and_packing(self):
        for dtype in ("f2", "f4", "f8", "i1", "u2", "i4", "u8", "?"):
            write(f"{dtype}.parquet", x=lists(ROWS.astype(dtype)))
            self.expect_rows(f"{dtype}.parquet".replace("?", "[?]"), ROWS.astype(dtype))
        packings = [{"compression": name} for name in ("none", "zstd", "gzip", "lz4", "brotli")]
        packings += [
            {"use_dictionary": False, "use_byte_stream_split": True},
            {"data_page_version": "2.0", "data_page_size": 100, "write_batch_size": 7},
            {"use_compliant_nested_type": False},
        ]
        for options in packings:
            column = pa.array(ROWS.tolist(), pa.large_list(pa.float32()))
            write("a.parquet", options | {"row_group_size": 90}, id=range(700), x=column)
            self.expect_rows("a.parquet:x")
        self.expect_rows("a.parquet:x", ranks=3)
        self.expect_refusal("a.parquet", "id, x")

    def test_a_folder_of_parts_with_ids(self):
        rows = RANDOM.integers(0, 100, (2500, 6)).astype("float32")
        rows[[5, 1200, 2499]] = ROWS[:3]
        for part, own in enumerate(np.array_split(np.arange(2500), 1000)):
            write(
                f"p{part}.parquet", id=own + 2**60, url=[f"é{i}" for i in own], x=lists(rows[own])
            )
        write(
            "p1000.parquet",
            **{
                name: c[:0]
                for name, c in zip(("id", "url", "x"), pq.read_table("p0.parquet"), strict=True)
            },
        )
        self.expect_rows("p*.parquet:x", rows)
        words = ["--gallery", "p*.parquet:x", "--queries", "queries.npy", "--metric", "l2"]
        for column, name in (("id", lambda i: i + 2**60), ("url", "é{}".format)):
            self.outputs("search", *words, "--top", "1", "--names", f"p*.parquet:{column}", ranks=2)
            found = pd.read_csv("out/matches.csv")["name"].tolist()
            self.assertEqual(found, [name(i) for i in (5, 1200, 2499)])

    def test_one_row_group_larger_than_the_memory(self):
        values = RANDOM.random((200_000, 100), dtype="float32")
        write("a.parquet", {"use_dictionary": False}, x=lists(values))
        found = self.outputs("reduce", "--values", "a.parquet", "--axis", "0", "--memory", "8M")
        np.testing.assert_array_equal(found["argmax"], values.argmax(axis=0))
        self.assertLess(self.report()["per_rank"][0]["peak_memory"], 40 << 20)

    def test_a_table(self):
        frame = pd.DataFrame({"id": np.arange(50) + 2**60, "p": np.arange(50) / 4})
        frame.sample(frac=1, random_state=0).to_parquet("t.parquet")
        found = self.outputs("filter", "--table", "t.parquet", "--where", f"id=={2**60 + 9}")
        self.assertEqual(set(found), {"rows", "id", "p"})
        self.assertEqual(found["p"].tolist(), [2.25])

    def test_nulls_and_ragged_lists(self):
        write("a.parquet", p=[0.5, None], n=[7, None], id=[2**60 + 1, None], text=["a", "b"])
        self.expect_table("a.parquet:p", [0.5, np.nan])
        self.expect_table("a.parquet:n", [7, np.nan])
        self.expect_refusal("stack:a.parquet:id", "would round")
        self.expect_refusal("a.parquet:text", "does not hold numbers")
        for odd in ([None], [[]], [[1.0] * 5, [1.0] * 7], [[1.0] * 7]):
            write("a.parquet", x=[*ROWS[:300].tolist(), *odd, *ROWS[300:].tolist()])
            self.expect_refusal("a.parquet", "row 300", "6 values")
        write("a.parquet", x=[[[1.0]]])
        self.expect_refusal("a.parquet", "lists of lists")

    def test_damage_is_refused_or_harmless(self):
        options = {"write_page_checksum": True, "row_group_size": 20}
        write("a.parquet", options, x=lists(ROWS[:50]))
        whole = Path("a.parquet").read_bytes()
        Path("a.parquet").write_bytes(whole[:-200])
        self.expect_refusal("a.parquet", "Parquet")
        generator = random.Random(0)
        for _ in range(150):
            data = bytearray(whole)
            data[at := generator.randrange(len(data))] ^= 1 << generator.randrange(8)
            Path("a.parquet").write_bytes(data)
            finished = self.run_job("reduce", "--values", "a.parquet")
            self.assertIn(finished.returncode, (0, 2), f"byte {at}: {finished.stderr}")
