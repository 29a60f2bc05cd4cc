"""The ranks and resources that calls use."""

import ctypes
import os
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal, NoReturn, Self

from . import _core

# The sessions of the `with` blocks that this thread is in, outermost first.
_entered: ContextVar[tuple["Session", ...]] = ContextVar("shardrun sessions", default=())


class Session:
    """The ranks, threads, GPUs and memory for the calls and objects made in its `with` block.

    With `comm`, an mpi4py communicator, making it and every call are collective. `threads` and
    `memory` are for each rank, and `memory` is bytes or text such as "8G". `gpu` chooses a GPU by
    its number in this process. An object keeps the session that it was made in.
    """

    def __init__(
        self,
        comm: object = None,
        backend: Literal["auto", "cpu", "cuda"] = "auto",
        threads: int | None = None,
        memory: int | str | None = None,
        gpu: int | None = None,
    ) -> None:
        settings = {"backend": backend or "auto", "threads": threads, "memory": memory, "gpu": gpu}
        self._native = _core.Session(None if comm is None else _handle_of(comm), settings)

    @property
    def rank(self) -> int:
        return self._native.rank

    @property
    def size(self) -> int:
        return self._native.size

    @property
    def backend(self) -> str:
        """The one that it took: "cpu" or "cuda"."""
        return self._native.backend

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])


class Shard:
    """This rank's rows of an array. The ranks' rows are joined in the order of the ranks.

    It belongs to the session in whose `with` block it is made.
    """

    def __init__(self, rows: object) -> None:
        if not _entered.get():
            raise ValueError("make a Shard within `with shardrun.Session(comm=...)`")
        if rows is None or isinstance(rows, str | os.PathLike):
            raise TypeError("a Shard needs an array, which may be empty")
        self.rows = rows
        # The ranks compare these, since columns are joined by their places.
        labels = getattr(rows, "column_names", getattr(rows, "columns", ()))
        self._labels = f" {list(labels)}" if len(labels) > 0 else ""
        self._session = _entered.get()[-1]
        # For messages, where the caller's name for it is not that of the job's option.
        self._name: str | None = None

    def _join(self, name: str) -> _core.Array:
        return self._session._native.join((self._name or name) + self._labels, self.rows)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Shard is only a part of an array, so it cannot be pickled")


def current() -> _core.Session:
    entered = _entered.get()
    return entered[-1]._native if entered else _default()


@cache
def _default() -> _core.Session:
    return Session()._native


def _handle_of(comm: Any) -> bytes:
    """The bytes of the MPI_Comm, once it is sure that both sides have the same MPI."""
    from mpi4py import MPI

    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError("comm must be an intracommunicator of mpi4py, such as MPI.COMM_WORLD")
    ours, theirs = _core.mpi_version(), MPI.Get_library_version()
    if not theirs.startswith(ours):
        raise RuntimeError(
            f"shardrun uses {ours}, and mpi4py uses {theirs.splitlines()[0].split(',')[0]};"
            " build both with the same MPI"
        )
    return ctypes.string_at(MPI._addressof(comm), MPI._sizeof(comm))


# Another thread may be in the middle of a call in the default session.
os.register_at_fork(before=_core.end_idle_threads, after_in_child=_default.cache_clear)
