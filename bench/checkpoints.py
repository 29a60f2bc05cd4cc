"""The rows for --checkpoint: each job's whole process with it, beside the same without."""

import shlex
from functools import partial

from harness import Bench, best_seconds, execute

# The generator's sizes, the first of which --quick shrinks, and more options for the job.
WORKLOADS: dict[str, tuple[str, int, str, str]] = {
    "search": ("--rows", 1_000_000, "--queries 2000", "--top 100"),
    "tones": ("--chirps", 60_000, "--layout scattered", ""),
    "gaussian": ("--rows", 400_000, "--dims 300", ""),
    "cholesky": ("--matrices", 10_000, "--dims 64", ""),
    "agents": ("--agents", 20_000, "", "--steps 8"),
    "bincount": ("--rows", 300_000_000, "", ""),
    "reduce": ("--rows", 300_000_000, "--columns 1", ""),
    "filter": ("--rows", 100_000_000, "", ""),
    "limber": ("--cosmologies", 500, "", ""),
}


def run(bench: Bench) -> None:
    for job, (axis, size, sizes, options) in WORKLOADS.items():
        if not bench.wants(label := f"checkpoint {job}"):
            continue
        generating = ["shardrun", "generate", job, axis, bench.size(size), *sizes.split()]
        line = execute([*generating, "--out", bench.folder / "in", "--overwrite", "--quiet"])
        words = shlex.split(line.decode())[1:]
        # These options replace the generator's own choice of them.
        for option in ("--threshold", *options.split()[::2]):
            if option in words:
                del words[words.index(option) : words.index(option) + 2]
        plain = bench.command([*words, *options.split()])
        saving = [*plain, "--checkpoint", bench.folder / "saved"]
        without = best_seconds(partial(execute, plain))
        bench.row(label, best_seconds(partial(execute, saving)), {"without": without}, 1 / 1.1)
