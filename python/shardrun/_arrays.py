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
    if library == "pyarrow" and hasattr(value, "__len__"):
        return _from_arrow(name, value)
    if library == "pandas" and hasattr(value, "__len__"):
        return _from_pandas(name, value)
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return _capsule(name, value)
    if isinstance(value, set | frozenset):
        raise ValueError(f"{name} is a set; pass a list or an array")
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} is sparse; make it dense with toarray()")
    return _numbers(name, value, value)


def _numbers(name: str, value: Any, original: Any) -> Any:
    """As a NumPy array. `original` is what `value` was converted from."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()  # Such as a column of vectors, as data frames hold embeddings.
    rows = value if isinstance(value, list | tuple) else [value]
    if any(np.ma.is_masked(row) for row in rows if isinstance(row, np.ma.MaskedArray)):
        raise ValueError(f"{name} has masked values; fill them, or leave them out")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"the rows of {name} must be equally long") from None
    if array.dtype == object:
        filled = [
            np.nan if type(item).__name__ in ("NoneType", "NAType") else item for item in array.flat
        ]
        array = np.array(filled).reshape(array.shape)
    kind = getattr(getattr(original, "dtype", None), "kind", None)
    if (
        array.dtype == np.float64
        and kind != "f"
        and "double" not in str(getattr(original, "type", ""))
    ):
        _require_unrounded(name, array, original)
    return array


def _require_unrounded(name: str, floats: Any, original: Any) -> None:
    is_large = np.abs(floats) >= 2**53
    if not is_large.any():
        return
    for method in ("to_pylist", "to_list"):
        original = getattr(original, method)() if hasattr(original, method) else original
    for item in np.array(original, dtype=object)[is_large]:
        if isinstance(item, int | np.integer) and int(float(item)) != int(item):
            raise ValueError(
                f"{name} has the integer {item}, which would be rounded beside its other values;"
                " pass integers apart from floats and missing values"
            )


def columns(name: str, table: Any) -> list[tuple[str, object]]:
    if isinstance(table, Shard):
        with table._session:
            return [(key, Shard(column)) for key, column in columns(name, table.rows)]
    if hasattr(table, "column_names"):
        return list(zip(table.column_names, table.columns, strict=True))
    if getattr(getattr(table, "dtype", None), "names", None):
        return [(key, table[key]) for key in table.dtype.names]
    if hasattr(table, "columns") and not hasattr(table, "items"):
        return [(key, table[key]) for key in table.columns]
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
        value = value.detach().resolve_conj().resolve_neg()
    memory = value.__dlpack_device__()[0]
    if memory in _ON_HOST:
        return value.__dlpack__()
    if memory in _ON_GPU:
        return value.__dlpack__(stream=_DEFAULT_STREAM)
    raise ValueError(f"{name} is on a device that is not a CUDA GPU; move it to the CPU")


def _from_pandas(name: str, value: Any) -> Any:
    """With its missing values as NaN, and its nullable types as NumPy's."""
    if value.ndim < 2:
        return _numbers(name, value.to_numpy(), value)
    types = set(value.dtypes)
    if len(types) < 2 and all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in types):
        return value.to_numpy()
    return _side_by_side(name, [_from_pandas(name, column) for _, column in value.items()])


def _side_by_side(name: str, columns: list[Any]) -> Any:
    matrix = np.column_stack(columns)
    for column in columns:
        if column.dtype.kind in "iu" and matrix.dtype == np.float64:
            _require_unrounded(name, column.astype(np.float64), column)
    return matrix


def _from_arrow(name: str, value: Any) -> object:
    if hasattr(value, "column_names"):
        return _side_by_side(name, [_from_arrow(name, column) for column in value.columns])
    if hasattr(value, "chunks"):
        value = value.chunk(0) if value.num_chunks == 1 else value.combine_chunks()
    if hasattr(value, "to_numpy_ndarray"):
        return value.to_numpy_ndarray()
    if not hasattr(value, "value_lengths"):
        return _numbers(name, value.to_numpy(zero_copy_only=False), value)
    lengths = value.value_lengths().unique().to_pylist() or [getattr(value.type, "list_size", 0)]
    if len(lengths) > 1 or value.null_count > 0:
        raise ValueError(f"the rows of {name} must be equally long, and none may be null")
    items = np.asarray(_from_arrow(name, value.flatten()))
    return items.reshape(len(value), lengths[0], *items.shape[1:])
