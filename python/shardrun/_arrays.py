"""Other libraries' containers, brought to the buffer protocol or DLPack, and results sent back."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _core
from ._session import Shard

# DLPack's numbers for kinds of memory: the host's, pinned or not, and a CUDA GPU's, managed or not.
_ON_HOST = (1, 3)
_ON_GPU = (2, 13)
_DEFAULT_STREAM = 1


def plain(name: str, value: Any) -> object:
    """A NumPy array, a DLPack capsule or one of the library's own arrays."""
    if isinstance(value, _core.Array):
        return value
    if isinstance(value, Shard):
        return value._join(name)
    library = _library_of(value)
    if library == "pyarrow":
        return _from_arrow(name, value)
    if library == "pandas":
        value = _from_pandas(name, value)
    elif hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return _capsule(name, value)
    elif hasattr(value, "toarray"):
        raise ValueError(f"{name} is sparse; make it dense with toarray()")
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; fill them, or leave them out")
    try:
        array = np.asarray(value)
        # A column of vectors, as data frames hold embeddings.
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise ValueError(f"the rows of {name} must be equally long") from None


def columns(name: str, table: Any) -> list[tuple[str, object]]:
    if isinstance(table, Shard):
        with table._session:
            return [(key, Shard(column)) for key, column in columns(name, table.rows)]
    if hasattr(table, "column_names"):
        return list(zip(table.column_names, table.columns, strict=True))
    if getattr(getattr(table, "dtype", None), "names", None):
        return [(key, table[key]) for key in table.dtype.names]
    if not hasattr(table, "items"):
        raise ValueError(f"{name} needs named columns, such as a dict or a data frame")
    return [(str(key), column) for key, column in table.items()]


def like_inputs(result: object, inputs: Mapping[str, Any]) -> object:
    """A result on a GPU, as an array of the library whose array there was an input."""
    model = next(_on_gpu(inputs), None)
    if hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(result)  # type: ignore[union-attr]
    library = sys.modules.get(_library_of(model))
    return getattr(library, "from_dlpack", lambda same: same)(result)


def _on_gpu(value: Any) -> Iterator[Any]:
    if isinstance(value, Shard):
        yield from _on_gpu(value.rows)
    elif isinstance(value, Mapping):
        for each in value.values():
            yield from _on_gpu(each)
    elif _library_of(value) != "pyarrow" and hasattr(value, "__dlpack_device__"):
        yield from [value] if value.__dlpack_device__()[0] in _ON_GPU else []


def _library_of(value: object) -> str:
    """That of its furthest base, so that a user's subclass counts as the library's."""
    bases = type(value).__mro__[:-1] or (object,)
    packages = [base.__module__.partition(".")[0] for base in bases]
    return next((name for name in packages if name in ("pandas", "pyarrow", "torch")), packages[0])


def _capsule(name: str, value: Any) -> object:
    if _library_of(value) == "torch":
        value = value.detach().resolve_neg()
    memory = value.__dlpack_device__()[0]
    if memory in _ON_HOST:
        return value.__dlpack__()
    if memory in _ON_GPU:
        return value.__dlpack__(stream=_DEFAULT_STREAM)
    raise ValueError(f"{name} is on a device that is not a CUDA GPU; move it to the CPU")


def _from_pandas(name: str, value: Any) -> object:
    """With its missing values as NaN, and its nullable types as NumPy's."""
    if getattr(value, "ndim", 1) < 2:
        return _unrounded(name, value.to_numpy(), value.dtype.kind in "iu")
    if value.dtypes.nunique() == 1 and isinstance(value.dtypes.iloc[0], np.dtype):
        return value.to_numpy()
    return _side_by_side(name, [_from_pandas(name, column) for _, column in value.items()])


def _side_by_side(name: str, columns: list[Any]) -> object:
    matrix = np.column_stack(columns)
    for column in columns:
        if column.dtype.kind in "iu":
            _unrounded(name, column.astype(matrix.dtype), was_whole=True)
    return matrix


def _unrounded(name: str, array: Any, was_whole: bool) -> object:
    if was_whole and array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        raise ValueError(
            f"{name} has integers that would be rounded beside its floats or missing values;"
            " pass them apart from those, or convert them to floats"
        )
    return array


def _from_arrow(name: str, value: Any) -> object:
    if hasattr(value, "column_names"):
        return _side_by_side(name, [_from_arrow(name, column) for column in value.columns])
    if hasattr(value, "chunks"):
        value = value.chunk(0) if value.num_chunks == 1 else value.combine_chunks()
    if hasattr(value, "to_numpy_ndarray"):
        return value.to_numpy_ndarray()
    if not hasattr(value, "value_lengths"):
        return _unrounded(name, value.to_numpy(zero_copy_only=False), "int" in str(value.type))
    lengths = value.value_lengths().unique().to_pylist() or [getattr(value.type, "list_size", 0)]
    if len(lengths) > 1 or value.null_count > 0:
        raise ValueError(f"the rows of {name} must be equally long, and none may be null")
    items = np.asarray(_from_arrow(name, value.flatten()))
    return items.reshape(len(value), lengths[0], *items.shape[1:])
