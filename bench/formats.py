"""The rows for reading: each format through `reduce`, beside the loader that its users have."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Array, Bench, best_seconds, execute, require
from safetensors.numpy import load_file, save_file


def compare(
    bench: Bench, label: str, words: list[object], peer: str, load: Callable[[], object]
) -> None:
    """Our whole process, with its computing and writing, against the peer's loading alone."""
    ours = best_seconds(partial(execute, bench.command(words)))
    bench.row(f"read {label}", ours, {peer: best_seconds(load)}, 1)


def compare_values(
    bench: Bench, label: str, path: Path, values: Array, peer: str, load: Callable[[], object]
) -> None:
    if bench.wants(f"read {label}"):
        words: list[object] = ["reduce", "--values", path]
        require(
            np.isclose(bench.run(words).outputs["sum"], values.sum(dtype=float), rtol=1e-12), label
        )
        compare(bench, label, words, peer, load)


def read_hdf5(path: Path) -> object:
    with h5py.File(path) as file:
        return file["x"][:]


def run_binary(bench: Bench) -> None:
    rows = (
        np.random.default_rng(0).integers(0, 1000, (bench.size(1_000_000), 200)).astype("float32")
    )
    check = partial(compare_values, bench, values=rows)
    path = bench.save("rows", rows)
    check(".npy", path, peer="NumPy", load=partial(np.load, path))
    path = bench.folder / "rows.npz"
    for name, save in ((".npz", np.savez), (".npz, compressed", np.savez_compressed)):
        if bench.wants(f"read {name}"):
            save(path, x=rows)
            check(name, path, peer="NumPy", load=lambda: np.load(bench.folder / "rows.npz")["x"])
    path = bench.folder / "rows.safetensors"
    save_file({"x": rows}, path)
    check(".safetensors", path, peer="safet.", load=partial(load_file, path))
    path = bench.folder / "rows.h5"
    for name, storage in (
        (".h5", {}),
        (".h5, chunked", {"chunks": True}),
        (".h5, chunks of rows", {"chunks": (16, 200)}),
        (".h5, gzip", {"compression": 1}),
        (".h5, gzip and shuffle", {"compression": 1, "shuffle": True}),
    ):
        if bench.wants(f"read {name}"):
            with h5py.File(path, "w") as file:
                file.create_dataset("x", data=rows, **storage)
            check(name, path, peer="h5py", load=partial(read_hdf5, path))
    parts = [bench.save(f"part{i}", part) for i, part in enumerate(np.array_split(rows, 1000))]
    check(
        "1,000 part files",
        bench.folder / "part*.npy",
        peer="NumPy",
        load=lambda: [np.load(part) for part in parts],
    )


def run_text(bench: Bench) -> None:
    random = np.random.default_rng(0)
    path = bench.folder / "rows.csv"
    count = bench.size(5_000_000)
    forms = {
        "text, 128 floats": (random.random((count // 100, 128)), ",", "."),
        "text, decimal commas": (random.random((count // 8, 8)).round(4), ";", ","),
        "text, 128 small integers": (random.integers(0, 256, (count // 50, 128)), "\t", "."),
        "text, one column of floats": (random.random((count, 1)).round(6), ",", "."),
        "text, one column of integers": (random.integers(0, 1000, (count, 1)), ",", "."),
    }
    for label, (values, separator, mark) in forms.items():
        if bench.wants(f"read {label}"):
            pd.DataFrame(values).add_prefix("x").to_csv(
                path, sep=separator, decimal=mark, index=False
            )
            compare_values(
                bench,
                label,
                path,
                values,
                "pandas",
                partial(pd.read_csv, path, sep=separator, decimal=mark),
            )
    if bench.wants("read text, a table"):
        table = {
            "id": random.integers(0, 2**40, count),
            "w": random.random(count).round(3),
            "layer": random.integers(0, 8, count),
        }
        pd.DataFrame(table).to_csv(path, index=False)
        words: list[object] = ["filter", "--table", path, "--where", "layer==3"]
        require(
            np.array_equal(bench.run(words).outputs["id"], table["id"][table["layer"] == 3]),
            "a table",
        )
        compare(bench, "text, a table", words, "pandas", partial(pd.read_csv, path))


def run_parquet(bench: Bench) -> None:
    rows = np.random.default_rng(0).random((bench.size(500_000), 384), dtype="float32")
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    table = pa.table({"id": np.arange(len(rows)), "x": vectors.cast(pa.list_(pa.float32()))})
    for parts in (1, 1000):
        for packing in ("none", "snappy", "zstd"):
            label = f"Parquet, {parts:,} file{'s' * (parts > 1)}, {packing}"
            if not bench.wants(f"read {label}"):
                continue
            with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
                length = -(-len(rows) // parts)
                for part in range(parts):
                    path = f"{folder}/{part}.parquet"
                    pq.write_table(table.slice(part * length, length), path, compression=packing)
                load = partial(pq.read_table, folder, columns=["x"])
                compare_values(bench, label, Path(folder, "*.parquet:x"), rows, "pyarrow", load)


def run(bench: Bench) -> None:
    run_binary(bench)
    run_parquet(bench)
    run_text(bench)
