"""The jobs of the CPU benchmark."""

from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import agents
import beat
import checkpoints
import cholesky
import columns
import formats
import from_python
import gaussian
import growth
import limber
import search
import search_batches
import search_index
import tones
from harness import Bench

JOBS = {
    "search": search.run_targets,
    "search-index": search_index.run,
    "search-batches": search_batches.run,
    "search-shapes": search.run_other_shapes,
    "tones": tones.run_targets,
    "tones-masks": tones.run_masks,
    "tones-shapes": tones.run_other_shapes,
    "beat": beat.run_targets,
    "beat-shapes": beat.run_other_shapes,
    "gaussian": gaussian.run_targets,
    "gaussian-fit": gaussian.run_fit,
    "gaussian-shapes": gaussian.run_other_shapes,
    "cholesky": cholesky.run,
    "limber": limber.run,
    "agents": agents.run,
    "bincount": columns.run_bincount,
    "reduce": columns.run_reduce,
    "filter": columns.run_filter,
    "python": from_python.run,
    "formats": formats.run,
    "growth": growth.run,
    "checkpoints": checkpoints.run,
}
PEERS = (
    "numpy",
    "faiss-cpu",
    "simsimd",
    "finufft",
    "ducc0",
    "numba",
    "boost-histogram",
    "scipy",
    "scikit-learn",
    "pandas",
    "pyarrow",
)


def run(jobs: list[str], shrink: int, only: str, times_library: bool) -> Bench:
    print("Peers:", ", ".join(f"{name} {version(name)}" for name in PEERS))
    with TemporaryDirectory(dir="build") as folder:
        bench = Bench(Path(folder).resolve(), shrink, only, times_library)
        for job in jobs:
            JOBS[job](bench)
    return bench
