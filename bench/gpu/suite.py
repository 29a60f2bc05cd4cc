"""The jobs of the GPU benchmark."""

import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from harness import Bench

from gpu import agents, cholesky, columns, device, gaussian, limber, search, tones
from gpu.comparison import GpuBench

JOBS = {
    "search": search.run_targets,
    "search-shapes": search.run_other_shapes,
    "gaussian": gaussian.run,
    "tones": tones.run,
    "agents": agents.run,
    "bincount": columns.run_bincount,
    "reduce": columns.run_reduce,
    "filter": columns.run_filter,
    "cholesky": cholesky.run,
    "limber": limber.run,
}
SHARED_MEMORY = Path("/dev/shm")
SCRATCH_BYTES = 8 << 30


def scratch_place() -> Path | None:
    """Memory, if it has room and the user chose no place: shardrun waits for a disk."""
    if "TMPDIR" in os.environ or not os.access(SHARED_MEMORY, os.W_OK):
        return None
    return SHARED_MEMORY if shutil.disk_usage(SHARED_MEMORY).free > SCRATCH_BYTES else None


def introduce(bench: Bench) -> None:
    print(f"Peers: torch {torch.__version__}, cupy {columns.cupy_version() or 'not used'}")
    if not device.HAS_CARD:
        print("REHEARSAL: PyTorch has no GPU, so the peers run on the CPU. No time is a GPU's.")
        bench.success = "Every result was right. A rehearsal judges no target."
        return
    print(
        f"{torch.cuda.get_device_name()}: a copy reads and writes {device.copy_rate() / 1e9:.0f}"
        f" GB/s, and the peers upload {device.best_sender()[1] / 1e9:.1f} GB/s.\n"
        "Our times include copying the results to the host; the peers' only in a whole call."
    )


def run(jobs: list[str], shrink: int, only: str, times_library: bool) -> Bench:
    bench = GpuBench(Path(), shrink, only, times_library)
    introduce(bench)
    for job in jobs:
        start = time.perf_counter()
        with bench.going_on(job), TemporaryDirectory(dir=scratch_place()) as folder:
            bench.folder = Path(folder)
            JOBS[job](bench)
        print(f"({job} took {time.perf_counter() - start:.0f} s)", flush=True)
    return bench
