"""reduce and filter in NumPy, and the table that is filtered."""

import numpy as np
from harness import Array, Bench


def statistics(values: Array, axis: int | None) -> dict[str, Array]:
    """Each extreme is looked up by its index, and the mean comes from the sum, to spare passes."""
    found = {"sum": values.sum(axis), "argmin": values.argmin(axis), "argmax": values.argmax(axis)}
    found["mean"] = found["sum"] / (values.size if axis is None else len(values))
    found["var"] = values.var(axis, mean=found["mean"])
    for name in ("min", "max"):
        index = found[f"arg{name}"]
        found[name] = (
            values.flat[index] if axis is None else np.take_along_axis(values, index[None], 0)[0]
        )
    return found


def numpy_filter(columns: dict[str, Array], cut: int, by_mask: bool) -> dict[str, Array]:
    mask = columns["layer"] < cut
    rows = np.flatnonzero(mask)
    return {"rows": rows} | {
        name: values[mask] if by_mask else values.take(rows) for name, values in columns.items()
    }


def edge_table(random: np.random.Generator, rows: int) -> dict[str, Array]:
    return {
        "id": random.integers(2**40, size=rows),
        "weight": random.random(rows, dtype=np.float32),
        "layer": random.integers(1000, size=rows, dtype=np.int32),
    }


def filter_words(bench: Bench, columns: dict[str, Array], cut: int) -> list[object]:
    words: list[object] = ["filter", "--where", f"layer<{cut}"]
    for name, values in columns.items():
        words += ["--column", f"{name}={bench.save(name, values)}"]
    return words
