"""Exact search in a gallery that lasts and changes."""

import operator
from os import PathLike
from typing import Any, Literal, Self

import numpy as np

from . import _core
from ._prepared import owned
from ._session import Shard, current

_METRICS = ("dot", "cosine", "l2")


class Index:
    """Exact search in a gallery [N, D], by the dot product, the cosine or the distance.

    `ids` are distinct whole numbers from 0, and by default the rows' numbers. Searches give ids,
    and of equal scores the lower id comes first.
    """

    def __init__(
        self, gallery: object, metric: Literal["dot", "cosine", "l2"] = "dot", ids: object = None
    ) -> None:
        self._open(gallery=owned("gallery", gallery), metric=metric, gallery_ids=owned("ids", ids))

    def _open(self, **options: object) -> None:
        session = current()
        self._has_ranks = session.size > 1
        self._native = _core.Prepared(session, _core.prepared_search(), options)
        self._call(describe="size")

    def _call(self, **options: object) -> dict[str, Any]:
        """One that is not a search. Its first option says what to do."""
        if next(iter(options.values())) is None:
            raise TypeError(f"the argument of {next(iter(options))} must not be None")
        outputs = self._native.call(options)
        self._size = int(outputs["size"])
        return outputs

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a saved index, without reading it all. Later changes stay in memory until `save`."""
        index = cls.__new__(cls)
        index._open(index=path)
        return index

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder for `load` and `shardrun search --index`, in place of any index there."""
        self._call(save=path)

    def __len__(self) -> int:
        return self._size

    @property
    def ids(self) -> Any:
        """The rows' ids, in the order of adding."""
        return self._call(describe="ids")["all ids"]

    def __getstate__(self) -> dict[str, Any]:
        if self._has_ranks:
            raise TypeError("an index on several ranks cannot be pickled; save it instead")
        return self._call(describe="contents")

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {"gallery_ids": state["all ids"], "next_id": state["next id"]}
        if "names" in state:
            names = np.split(state["names"], state["name ends"])[:-1]
            options["gallery_names"] = [bytes(name).decode(errors="replace") for name in names]
        self._open(gallery=state["vectors"], metric=_METRICS[state["metric"]], **options)

    def add(self, rows: object, ids: object = None) -> Any:
        """Add rows [N, D] or one [D], and return their ids, which by default count on.

        They are rounded to float32 if the first rows were of that type, or a narrower one.
        """
        return self._call(add=rows, ids=ids)["ids"]

    def remove(self, ids: object) -> None:
        """Remove the rows with these ids. It refuses an id that no row has."""
        self._call(remove=ids)

    def search(
        self, queries: object, top: int = 10, threshold: float | None = None, allow: object = None
    ) -> tuple[Any, Any]:
        """The scores and the ids of each query's best matches, as [Q, top].

        Places with no match hold NaN and -1. `allow` lists the ids that may match. With `queries`
        None, each row of the gallery is searched for among the others.
        """
        options = {"queries": queries, "self": queries is None, "top": operator.index(top)}
        found = self._native.call(options | {"threshold": threshold, "allow_ids": allow})
        return found["scores"], found["indices"]

    def range_search(
        self, queries: object, threshold: float, allow: object = None
    ) -> tuple[Any, Any, Any]:
        """Offsets, scores and ids of all matches that reach the threshold, best first.

        Query q has the places from offsets[q] to offsets[q + 1].
        """
        own = queries._join("queries") if isinstance(queries, Shard) else None
        options = {"queries": own or queries, "self": queries is None, "allow_ids": allow}
        found = self._native.call(options | {"threshold": float(threshold)})
        offsets, scores, ids = found["offsets"], found["scores"], found["indices"]
        if own is None:
            return offsets, scores, ids
        offsets = offsets[own.own_rows[0] : own.own_rows[1] + 1]
        places = slice(int(offsets[0]), int(offsets[-1]))
        return offsets - offsets[0], scores[places], ids[places]

    def pairs(self, threshold: float) -> tuple[Any, Any, Any]:
        """Each pair that reaches the threshold, once: the lower ids, the higher, the scores."""
        found = self._pairs(threshold)
        return found["first"], found["second"], found["scores"]

    def groups(self, threshold: float) -> Any:
        """For each row, in the order of adding, the lowest id that such pairs connect it to."""
        return self._pairs(threshold)["groups"]

    def _pairs(self, threshold: float) -> dict[str, Any]:
        return self._native.call({"self": True, "pairs": True, "threshold": float(threshold)})
