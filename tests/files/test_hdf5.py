"""HDF5 as h5py writes it, and with the conventions of netCDF and MATLAB."""

from pathlib import Path

import h5py
import numpy as np
from support import RANDOM, ROWS, FileCase


class Hdf5(FileCase):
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

    def test_values_that_were_never_written(self):
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("chunks", (700, 6), "f4", chunks=(100, 6))[:600] = ROWS[:600]
            file.create_dataset("none", (700, 6), "f4")
            file.create_dataset("filled", (2, 2), "f8", chunks=(1, 2), fillvalue=0)[0] = 5
        self.expect_refusal("a.h5:chunks", "never written")
        self.expect_refusal("a.h5:none", "never written")
        self.expect_table("a.h5:filled", [[5.0, 5], [0, 0]])

    def test_virtual_datasets(self):
        layout = h5py.VirtualLayout(ROWS.shape, "f4")
        for start in (0, 350):
            with h5py.File(f"{start}.h5", "w") as file:
                file["x"] = ROWS[start : start + 350]
                layout[start : start + 350] = h5py.VirtualSource(file["x"])
        with h5py.File("a.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
        self.expect_rows("a.h5")
        Path("350.h5").unlink()
        self.expect_refusal("a.h5", "350.h5", "missing")

    def test_external_storage(self):
        Path("set").mkdir()
        ROWS.tofile("set/raw")
        ROWS.tofile("private")
        Path("set/link").symlink_to("../private")
        ROWS[:-1].tofile("set/short")
        places = ["raw", "short", "../private", "link", str(Path("private").absolute())]
        with h5py.File("set/a.h5", "w") as file:
            for number, place in enumerate(places):
                file.create_dataset(str(number), ROWS.shape, "f4", external=place)
        self.expect_rows("set/a.h5:0")
        self.expect_refusal("set/a.h5:1", "truncated")
        for number in (2, 3, 4):
            self.expect_refusal(f"set/a.h5:{number}", "outside its own folder")

    def test_packed_values_beside_a_dangling_link(self):
        with h5py.File("a.nc", "w") as file:
            file["x"] = np.array([[4, -99], [8, 0]], "i2")
            file["x"].attrs.update(scale_factor=0.25, add_offset=10, _FillValue=np.int16(-99))
            file["gone"] = h5py.SoftLink("/nowhere")
        self.expect_table("a.nc", [[11, np.nan], [12, 10]])

    def test_matlab(self):
        def add(name, values, kind, **more):
            file[name] = values
            file[name].attrs.update(MATLAB_class=np.bytes_(kind), **more)

        with h5py.File("a.mat", "w", userblock_size=512) as file:
            add("x", ROWS.T, "single")
            add("empty", np.array([0, 6], "u8"), "double", MATLAB_empty=1)
            for kind in ("datetime", "table"):
                add(kind, np.ones((1, 6), "u4"), kind, MATLAB_object_decode=3)
            file["sparse/data"] = [1.0]
            file["sparse"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=4)
        self.expect_rows("a.mat:x", ranks=2)
        found = self.outputs("search", "--gallery", "a.mat:x", "--queries", "a.mat:empty")
        self.assertEqual(found["indices"].shape, (0, 10))
        for name in ("datetime", "table", "sparse"):
            self.expect_refusal(f"a.mat:{name}", name, "MATLAB")
        self.expect_refusal("a.mat:sparse/data", "sparse MATLAB")
