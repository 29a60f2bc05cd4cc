"""Time shardrun beside the fastest other tools. Exits with 1 if a target is missed."""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

import agents
import cholesky
import columns
import formats
import gaussian
import growth
import limber
import search
import tones
from harness import Bench

JOBS = {
    "search": search.run_targets,
    "search-shapes": search.run_other_shapes,
    "tones": tones.run_targets,
    "tones-shapes": tones.run_other_shapes,
    "gaussian": gaussian.run_targets,
    "gaussian-shapes": gaussian.run_other_shapes,
    "cholesky": cholesky.run,
    "limber": limber.run,
    "agents": agents.run,
    "bincount": columns.run_bincount,
    "reduce": columns.run_reduce,
    "filter": columns.run_filter,
    "formats": formats.run,
    "growth": growth.run,
}
PEERS = (
    "numpy",
    "faiss-cpu",
    "finufft",
    "numba",
    "boost-histogram",
    "scipy",
    "scikit-learn",
    "pandas",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the full sizes")
    parser.add_argument("--only", default="", help="just the rows whose labels hold this text")
    parser.add_argument("--library", action="store_true", help="also time whole library calls")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown job: {unknown.pop()}")

    print("Peers:", ", ".join(f"{name} {version(name)}" for name in PEERS))
    with tempfile.TemporaryDirectory(dir="build") as folder:
        bench = Bench(Path(folder).resolve(), arguments.quick, arguments.only, arguments.library)
        for job in arguments.jobs or JOBS:
            JOBS[job](bench)
    if bench.rows == 0:
        parser.error("no row ran; a job's rows for ranks and processes need its main row too")
    print(f"Missed: {'; '.join(bench.misses)}" if bench.misses else "All targets were met")
    return 1 if bench.misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
