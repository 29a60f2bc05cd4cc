"""Arrays as users have them."""

import array
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shardrun as sr
from scipy.sparse import eye
from support import assert_same, normal

MATRIX = np.random.default_rng(1).integers(0, 100, (40, 6))


def assert_reads_as(given, plain):
    plain = np.ascontiguousarray(plain, dtype=np.float64)
    found = sr.search(np.eye(plain.shape[1]), queries=given, top=plain.shape[1])
    assert_same([np.take_along_axis(plain, found.indices, 1)], [found.scores])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "kind", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
)
def test_any_type_byte_order_and_strides(kind, order):
    stored = MATRIX.astype(order + kind)
    records = np.zeros(stored.shape, [("pad", "u1"), ("value", stored.dtype)])
    records["value"] = stored
    turned, repeated = np.asfortranarray(stored), np.broadcast_to(stored[0], (3, 6))
    for view in (stored, turned, stored[::-3, ::-1], stored.T, repeated, records["value"]):
        assert_reads_as(view, view)


def test_memory_maps_lists_and_buffers(tmp_path):
    np.save(tmp_path / "m.npy", MATRIX)
    for given in (np.load(tmp_path / "m.npy", "r"), MATRIX.tolist(), memoryview(MATRIX)):
        assert_reads_as(given, MATRIX)
    assert sr.bincount(array.array("h", [2, 0, 2])).counts.tolist() == [1, 0, 2]


def test_pandas_and_arrow():
    frame = pd.DataFrame(MATRIX, columns=list("abcdef"))
    lists = pa.array(MATRIX.tolist())
    fixed = lists.cast(pa.list_(pa.float32(), 6))
    for given in (
        frame,
        frame.astype({"a": "Int64", "b": "float32[pyarrow]"}),
        pd.Series(list(MATRIX)),
        pd.DataFrame({"vector": list(MATRIX)}),
        pa.table(frame),
        lists,
        pa.chunked_array([fixed[:7], fixed[7:]]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX),
    ):
        assert_reads_as(given, MATRIX)
    assert_reads_as(fixed[5:9], MATRIX[5:9])


def test_missing_values_are_nan():
    flags = [True] * 4 + [None]
    for column in (
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series(flags, dtype="boolean"),
        pa.array([1, None, 3]),
        pa.array(flags),
    ):
        assert np.isnan(sr.reduce(column).sum)
        assert sr.reduce(column, skip_nan=True).sum == 4


def test_tables_keep_their_types():
    columns = {
        "n": np.arange(4, dtype="u2"),
        "x": np.float16([0, 9, 1, 9]),
        "report": np.ones(4, bool),
    }
    wanted = {name: column[1::2] for name, column in columns.items()} | {"rows": np.array([1, 3])}
    frame = pd.DataFrame(columns)
    for table in (columns, frame, pa.table(columns), frame.to_records(index=False)):
        assert_same(sr.filter(table=table, where="x>5").outputs, wanted)
    assert sr.filter(table={"x": np.longdouble([1, 2])}, where="x>1").x.dtype == np.longdouble
    assert sr.filter(table=columns, where="x>9").n.shape == (0,)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (np.ones(2, complex), "real numbers"),
        (np.array(["a"]), "real numbers"),
        (np.array(["2020-01-01"], "M8[D]"), "real numbers"),
        ([np.ma.masked_array([1, 2], [0, 1])], "masked"),
        ([2**53 + 1, np.nan], "would be rounded"),
        (pd.Series([2**53 + 1, None], dtype="Int64").astype("category"), "would be rounded"),
        (pd.NaT, "real numbers"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), "real numbers"),
        ([[1], [2, 3]], "equally long"),
        (pa.array([[1], [2, 3]]), "equally long"),
        (np.ma.masked_array([1, 2], [0, 1]), "masked"),
        (eye(2), "sparse"),
        (pa.array([2**53 + 1, None]), "would be rounded"),
        (pd.Series([2**53 + 1, None], dtype="Int64"), "would be rounded"),
        (pd.DataFrame({"a": [2**53 + 1], "b": [0.5]}), "would be rounded"),
    ],
)
def test_refuses_what_it_cannot_read_exactly(given, words):
    with pytest.raises(ValueError, match=words):
        sr.reduce(given)


def test_containers_are_not_copied():
    values = normal(2_000_000)
    containers = (values, pd.Series(values, copy=False), pa.chunked_array([values]))
    tracemalloc.start()
    for given in containers:
        sr.reduce(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 10


def test_pytorch():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(normal(40, 6))
    for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.bool):
        given = (9 * tensor).to(dtype)
        for view in (given, given.T, given[::3, 1:]):
            assert_reads_as(view, view.double().numpy())
    assert_reads_as(torch.nn.Parameter(tensor), tensor.numpy())
    assert_reads_as(torch.complex(tensor, tensor).conj().imag, -tensor.numpy())
