"""At ten times the size, time and memory should grow no faster than the work."""

import shlex
import subprocess

from harness import Bench, require

CAP_MEGABYTES = 64
# Each job's sharded size, that size, its other sizes, and the power of the size that is its work.
JOBS = {
    "search": ("--rows", 500_000, ["--queries", "16"], 1),
    "tones": ("--chirps", 20_000, [], 1),
    "gaussian": ("--rows", 500_000, ["--dims", "100"], 1),
    "cholesky": ("--matrices", 5_000, ["--dims", "64"], 1),
    "agents": ("--agents", 5_000, [], 2),
    "bincount": ("--rows", 20_000_000, [], 1),
    "reduce": ("--rows", 50_000_000, [], 1),
    "filter": ("--rows", 20_000_000, [], 1),
    "limber": ("--cosmologies", 50, [], 1),
}


def run(bench: Bench) -> None:
    for job, (option, size, others, power) in JOBS.items():
        label = f"{job} at 10 times {option} {bench.size(size):,}"
        if not bench.wants(label):
            continue
        runs = []
        for count in (bench.size(size), 10 * bench.size(size)):
            sizes = [option, str(count), *others, "--out", str(bench.folder / "generated")]
            line = subprocess.check_output(
                ["shardrun", "generate", job, *sizes, "--overwrite", "--quiet"], text=True
            )
            runs.append(bench.run([*shlex.split(line)[1:], "--memory", f"{CAP_MEGABYTES}M"]))
        peaks = [run.report["per_rank"][0]["peak_memory"] >> 20 for run in runs]
        require(max(peaks) <= CAP_MEGABYTES + 4, f"{label} takes {max(peaks)} MB")
        scaled = {"scaled": runs[0].seconds * 10**power}
        bench.row(label, runs[1].seconds, scaled, 1 / 1.15, f"{peaks[0]} MB, then {peaks[1]} MB")
