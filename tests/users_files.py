"""Files as NumPy, h5py, safetensors and pandas themselves write them."""

import json
import os
import resource
import subprocess
import tempfile
import unittest
from pathlib import Path

try:
    import h5py
    import numpy as np
    import pandas as pd
    from safetensors.numpy import save_file
except ImportError as missing:
    print(f"skipped: {missing}")
    raise SystemExit(77) from None

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(0, 100, (700, 6)).astype("float32")


def limit() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


class UsersFiles(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        np.save("queries.npy", ROWS[:3])

    def run_job(self, *words, ranks=1):
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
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

    def test_numpy(self):
        for dtype in ("<f2", ">f4", "<f8", "longdouble", "i1", ">u2", "<i8", "?"):
            for order in "CF":
                rows = ROWS.astype(dtype, order=order)
                np.save("a.npy", rows)
                np.savez("a.npz", other=[1], rows=rows)
                np.savez_compressed("b.npz", rows)
                for location in ("a.npy", "a.npz:rows", "b.npz"):
                    self.expect_rows(location, rows)
        self.expect_refusal("a.npz", "holds 2 arrays", "other, rows")
        self.expect_refusal("a.npz:row", "no array 'row'")

    def test_hdf5(self):
        with h5py.File("a.HDF5", "w", userblock_size=512) as file:
            for dtype in ("<f2", ">f4", "<f8", "i1", ">u2", "?"):
                file[f"types/{dtype}"] = ROWS.astype(dtype)
            file.create_dataset("train", data=ROWS)
            file.create_dataset("test", data=ROWS[:3])
            file.create_dataset("chunked", data=ROWS.astype(">f8"), chunks=(33, 4))
            file.create_dataset(
                "gzip", data=ROWS, compression="gzip", shuffle=True, fletcher32=True
            )
            file.create_dataset("lzf", data=ROWS, compression="lzf")
            file.create_dataset("vast", (2**40, 256), "f4", chunks=(8, 256))
            file["complex"] = ROWS * 1j
            file["words"] = ["a", "b"]
        for dtype in ("<f2", ">f4", "<f8", "i1", ">u2", "?"):
            self.expect_rows(f"a.HDF5:types/{dtype}", ROWS.astype(dtype))
        for name in ("train", "chunked", "gzip"):
            self.expect_rows(f"a.HDF5:/{name}", queries="a.HDF5:/test", ranks=3)
        with h5py.File("linked.h5", "w") as file:
            file["only/one"] = h5py.ExternalLink("a.HDF5", "train")
        self.expect_rows("linked.h5")
        with h5py.File("linked.h5", "w") as file:
            file["x"] = h5py.ExternalLink("a.HDF5", "chunked")
        self.expect_rows("linked.h5")
        self.expect_refusal("a.HDF5", "chunked, complex")
        self.expect_refusal("a.HDF5:/nothing", "a.HDF5:/nothing")
        self.expect_refusal("a.HDF5:lzf", "LZF")
        self.expect_refusal("a.HDF5:vast", "next to none")
        self.expect_refusal("a.HDF5:complex", "complex")
        self.expect_refusal("a.HDF5:words", "plain numbers")

    def test_hdf5_of_many_pages(self):
        values = RANDOM.integers(0, 9, (3001, 1000), dtype="int32")
        values[2000:] = 7
        forms = {
            "boxes": {"chunks": (70, 300)},
            "tiny": {"chunks": (30, 7)},
            "growing": {"chunks": (64, 2048), "maxshape": (None, None)},
            "gzip": {"compression": "gzip"},
            "shuffled": {"compression": "gzip", "shuffle": True},
            "only shuffled": {"shuffle": True},
            "large": {"chunks": (1600, 1000), "compression": 1, "shuffle": True},
            "padded": {"chunks": (200, 9000), "maxshape": (None, None), "compression": 1},
            "checksummed": {"fletcher32": True},
        }
        for version in ("earliest", "v110"):
            with h5py.File("a.h5", "w", libver=(version, "v110")) as file:
                for name, storage in forms.items():
                    file.create_dataset(name, data=values, **storage)
                part = file.create_dataset("part", values.shape, "i4", chunks=True, fillvalue=7)
                part[:2000] = values[:2000]
                for name in ("gzip", "shuffled"):
                    plain = values[tuple(map(slice, file[name].chunks))].tobytes()
                    file[name].id.write_direct_chunk((0, 0), plain, filter_mask=3)
            for name in (*forms, "part"):
                with self.subTest(name, version=version):
                    words = ["reduce", "--values", f"a.h5:{name}", "--axis", "0"]
                    found = self.outputs(*words, ranks=2 if name == "shuffled" else 1)
                    np.testing.assert_array_equal(found["sum"], values.sum(axis=0))
                    np.testing.assert_array_equal(found["argmax"], values.argmax(axis=0))

    def test_hdf5_with_a_spoilt_chunk(self):
        with h5py.File("a.h5", "w") as file:
            stored = file.create_dataset("x", data=ROWS, chunks=(100, 6), compression="gzip")
            place = stored.id.get_chunk_info(3).byte_offset
        data = bytearray(Path("a.h5").read_bytes())
        data[place + 100] ^= 1
        Path("a.h5").write_bytes(data)
        self.expect_refusal("a.h5", "damaged")

    def test_safetensors(self):
        halves = (ROWS.view("uint32") >> 16).astype("uint16")
        save_file(
            {"half": ROWS.astype("float16"), "a.b": ROWS, "bits": halves},
            "a.safetensors",
            {"by": "me"},
        )
        self.expect_rows("a.safetensors:half")
        self.expect_rows("a.safetensors:a.b")
        # NumPy has no bfloat16, so the header is edited.
        data = Path("a.safetensors").read_bytes()
        end = 8 + int.from_bytes(data[:8], "little")
        header = data[8:end].replace(b"U16", b"BF16")
        Path("b.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
        self.expect_rows("b.safetensors:bits")

    def test_benchmark_formats(self):
        for extension, dtype in (("fbin", "f4"), ("ibin", "i4"), ("u8bin", "u1"), ("i8bin", "i1")):
            Path(f"a.{extension}").write_bytes(
                np.array(ROWS.shape, "u4").tobytes() + ROWS.astype(dtype).tobytes()
            )
            self.expect_rows(f"a.{extension}")
        Path("a.fbin").rename("b.u8bin")
        self.expect_refusal("b.u8bin", "extension")

    def test_pandas(self):
        frame = pd.DataFrame(ROWS / 4, columns=list("abcdéf"))
        forms = [
            {},
            {"header": False},
            {"sep": ";", "decimal": ","},
            {"sep": "\t"},
            {"sep": " "},
            {"quoting": 1},
            {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        ]
        for number, form in enumerate(forms):
            frame.to_csv(f"{number}.CSV", index=False, **form)
            self.expect_rows(f"{number}.CSV", ROWS / 4)
            frame.to_csv(f"indexed{number}.csv", **form)
            self.expect_refusal(f"indexed{number}.csv", "index", "line ")
            self.expect_rows(f"indexed{number}.csv:1-6", ROWS / 4)
        pd.DataFrame(ROWS / 4).to_csv("labels.csv", index=False)
        self.expect_refusal("labels.csv", "line 1", "column labels")

    def test_part_files(self):
        rows = RANDOM.integers(0, 100, (2500, 6)).astype("float32")
        for number, part in enumerate(np.array_split(rows, 1000)):
            np.save(f"part{number}.npy", part.astype("uint8" if number == 5 else "float32"))
            np.savetxt(f"part{number}.txt", part)
            with h5py.File(f"part{number}.h5", "w") as file:
                file.create_dataset("x", data=part, chunks=True)
        for location in ("part*.npy", "part*.txt", "part*.h5:/x"):
            self.expect_rows(location, rows)
        self.expect_rows("part*.npy", rows, ranks=3)
        found = self.outputs("reduce", "--values", "stack:part?.npy", "--axis", "0")
        np.testing.assert_array_equal(found["sum"], rows[:30].reshape(10, 3, 6).sum(axis=0))
        self.expect_refusal("stack:part*.npy", "part500.npy", "one shape")
        np.save("part77.npy", [[1, 2, 3, 4, 5, 6], [1, 2, np.nan, 4, 5, 6]])
        self.expect_refusal("part*.npy", "part77.npy, row 1, column 2")
        self.expect_refusal("none*.npy", "none*.npy")

    def test_tables(self):
        columns = {"id": np.arange(50) + 2**60, "größe": np.arange(50) / 4}
        np.savez("t.npz", **columns)
        save_file(columns, "t.safetensors")
        with h5py.File("t.h5", "w") as file:
            file["other"] = [1]
            file.create_group("table").update(columns)
        frame = pd.DataFrame(columns)
        frame.to_csv("indexed.csv")
        frame[:20].to_csv("t1.csv", index=False)
        frame[20:].to_csv("t2.csv", index=False)
        for table in ("t.npz", "t.safetensors", "t.h5:/table", "indexed.csv:1-2", "t?.csv"):
            found = self.outputs("filter", "--table", table, "--where", "größe>=2")
            self.assertEqual(set(found), {"rows", *columns})
            for name, values in columns.items():
                np.testing.assert_array_equal(found[name], values[8:], strict=True)
        self.assertIn("größe", json.loads(Path("out/report.json").read_text())["inputs"]["table"])

    def test_bad_files(self):
        np.save("pickled.npy", np.array([{}, []], dtype=object))
        np.savez("pickled.npz", np.array([{}, []], dtype=object))
        np.save("complex.npy", ROWS * 1j)
        with Path("vast.npy").open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (2**40, 256)}
            np.lib.format.write_array_header_1_0(file, header)
        Path("ragged.csv").write_text("1.5,2\n3,4\n5\n6,7\n")
        for name, part in {
            "pickled.npy": "pickled objects",
            "pickled.npz": "pickled objects",
            "complex.npy": "complex numbers",
            "vast.npy": "truncated",
            "ragged.csv": "line 3",
        }.items():
            self.expect_refusal(name, part)
        np.savez("cut.npz", ROWS)
        save_file({"x": ROWS}, "cut.safetensors")
        with h5py.File("cut.h5", "w") as file:
            file["x"] = ROWS
        for path in Path().glob("cut.*"):
            path.write_bytes(path.read_bytes()[:-200])
            self.expect_refusal(path.name, "truncated")
        np.savez_compressed("spoilt.npz", ROWS)
        data = bytearray(Path("spoilt.npz").read_bytes())
        data[2000] ^= 1
        Path("spoilt.npz").write_bytes(data)
        self.expect_refusal("spoilt.npz", "damaged")


if __name__ == "__main__":
    unittest.main()
