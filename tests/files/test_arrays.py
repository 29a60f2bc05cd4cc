"""Binary files and globs, as NumPy and safetensors write them."""

import os
import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from support import RANDOM, ROWS, FileCase


class Arrays(FileCase):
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
        Path("a.f16bin").write_bytes(
            np.array(ROWS.shape, "u4").tobytes() + ROWS.astype("f2").tobytes()
        )
        self.expect_rows("a.f16bin")
        Path("a.fbin.crop_nb_700").hardlink_to("a.fbin")
        self.expect_rows("a.fbin.crop_nb_700")
        Path("a.fbin").rename("b.u8bin")
        self.expect_refusal("b.u8bin", "extension")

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
        self.assertIn("größe", self.report()["inputs"]["table"])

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

    def test_stored_npz(self):
        np.savez("a.npz", x=ROWS + 1)
        np.save("x.npy", ROWS)
        with zipfile.ZipFile("a.npz", "a") as archive, warnings.catch_warnings(action="ignore"):
            archive.write("x.npy")
        self.expect_rows("a.npz:x")
        data = bytearray(Path("a.npz").read_bytes())
        data[-2000] ^= 1
        Path("a.npz").write_bytes(data)
        self.expect_refusal("a.npz:x", "checksum")

    def test_transpose(self):
        np.save("a.npy", ROWS.T.copy())
        np.savetxt("a.txt", ROWS.T)
        self.expect_rows("transpose:a.npy", ranks=2)
        self.expect_rows("transpose:a.txt")

    def test_order_of_a_glob(self):
        for names in ([f"h{i:02x}" for i in range(32)], [f"p{i}" for i in range(12)]):
            for number, name in enumerate(names):
                np.save(name, [number])
            self.outputs("filter", "--column", f"x={names[0][0]}*.npy", "--where", "x>=0")
            np.testing.assert_array_equal(np.load("out/x.npy"), range(len(names)))
        self.outputs("reduce", "--values", "p*.npy")
        files = self.report()["inputs"]["values"]["files"]
        self.assertEqual(files, [{"path": f"{name}.npy", "rows": 1} for name in names])

    def test_a_glob_rounds_no_integer(self):
        np.save("p1.npy", [2**60 + 1])
        np.save("p2.npy", [0.5])
        self.assertIn("would round", self.run_job("reduce", "--values", "p?.npy").stderr)

    def test_a_glob_over_an_unreadable_folder(self):
        for folder in "ab":
            Path(folder).mkdir()
            np.save(f"{folder}/x.npy", ROWS)
        Path("b").chmod(0)
        self.addCleanup(Path("b").absolute().chmod, 0o700)
        if os.getuid() == 0:
            self.launcher = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
        for pattern in ("?/x.npy", "?/*.npy"):
            self.expect_refusal(pattern, "would leave out")
