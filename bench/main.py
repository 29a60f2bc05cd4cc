"""Time shardrun beside the fastest other tools.

Exits with 1 if a target is missed, and with 3 if --gpu went on past an error or a wrong result.
"""

import argparse
from importlib import import_module

from harness import Bench


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("jobs", nargs="*", help="such as search or search-shapes (default: all)")
    parser.add_argument("--gpu", action="store_true", help="time the CUDA backend and GPU peers")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide the sizes by N")
    parser.add_argument(
        "--quick", action="store_const", dest="shrink", const=10, help="the same as --shrink 10"
    )
    parser.add_argument("--only", default="", help="just the rows whose labels hold this text")
    parser.add_argument(
        "--library", action="store_true", help="also time whole library calls, as --gpu does"
    )
    arguments = parser.parse_args()
    if arguments.shrink < 1:
        parser.error("--shrink must be at least 1")
    # A host needs the peers of only the suite that it runs.
    suite = import_module("gpu.suite" if arguments.gpu else "cpu_suite")
    if unknown := set(arguments.jobs) - set(suite.JOBS):
        parser.error(f"unknown job: {unknown.pop()}; there are {', '.join(suite.JOBS)}")

    jobs = arguments.jobs or list(suite.JOBS)
    times_library = arguments.library or arguments.gpu
    bench: Bench = suite.run(jobs, arguments.shrink, arguments.only, times_library)
    if bench.rows == 0 and not bench.failures:
        parser.error("no row ran; a job's rows for ranks and processes need its main row too")
    if bench.misses:
        print(f"Missed: {'; '.join(bench.misses)}")
    if bench.failures:
        print(f"Failed: {'; '.join(bench.failures)}")
        return 3
    if not bench.misses:
        print(bench.success)
    return 1 if bench.misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
