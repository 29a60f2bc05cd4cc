"""Exact search, mixtures, sums of tones and more, on any number of CPUs or GPUs.

Each job of the `shardrun` command is a function here. `Index`, `Gaussian`, `Tones` and `Limber`
prepare once, for calls in a loop. A `Session` chooses the ranks, the backend and the memory.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from . import _core, _jobs
from ._index import Index
from ._jobs import *  # noqa: F403
from ._prepared import Gaussian, Limber, Tones
from ._result import Result, generate
from ._session import Session, Shard

__version__ = _core.version()
__all__ = ["Gaussian", "Index", "Limber", "Result", "Session", "Shard", "Tones", "generate"]
__all__ += _jobs.__all__

if TYPE_CHECKING:
    from . import sklearn as sklearn
else:

    def __getattr__(name: str) -> ModuleType:
        # scikit-learn is optional, and slow to import.
        if name == "sklearn":
            return import_module(".sklearn", __name__)
        raise AttributeError(f"module 'shardrun' has no attribute {name!r}")
