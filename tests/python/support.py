"""What the package's tests share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import shardrun as sr

HERE = Path(__file__).parent

# For each job: the generator's sizes, the inputs to take from it, and further options.
SAMPLES = {
    "search": ({"rows": 900, "dims": 12, "queries": 7}, "gallery queries", {"top": 4}),
    "tones": ({"tones": 60, "chirps": 10, "samples": 50}, "freqs amps phases times", {}),
    "beat": (
        {"targets": 11, "tones": 60, "chirps": 5, "samples": 20},
        "freqs amps phases times delays gains",
        {"carrier": 77e9, "slope": 1e13},
    ),
    "gaussian": ({"rows": 300, "dims": 5, "components": 3}, "data means covariances", {}),
    "cholesky": ({"matrices": 20, "dims": 4}, "matrices rhs", {}),
    "agents": ({"agents": 90}, "theta confidence always", {"steps": 2, "first_step": 3}),
    "bincount": ({"rows": 5000, "bins": 30}, "values weights", {"minlength": 40}),
    "reduce": ({"rows": 3000, "columns": 3}, "values", {"axis": 0, "skip_nan": True}),
    "filter": ({"rows": 3000}, "", {"where": ["layer==3", "weight>0.25"]}),
    "limber": (
        {"cosmologies": 5, "windows": 2, "nodes": 21, "wavenumbers": 30, "ells": 4},
        "chi windows wavenumbers power ells",
        {"outside": "zero"},
    ),
}


def sample(job):
    """Its arrays, and its other options."""
    sizes, names, options = SAMPLES[job]
    with sr.Session(backend="cpu"):
        made = sr.generate(job, **sizes)
    return {name: made[name] for name in names.split() or made}, options


def call(job, arrays, options):
    return getattr(sr, job)(**({"column": arrays} if job == "filter" else arrays), **options)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_same(found, wanted):
    """Two sequences of arrays, or two dicts of them."""
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = [found[name] for name in wanted], wanted.values()
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def command(*words, ranks=1):
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, "shardrun", *map(str, words)]


def shardrun(*words, ranks=1, input=None):
    done = subprocess.run(
        command(*words, ranks=ranks), input=input, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(*words, through=()):
    done = subprocess.run(
        [*through, sys.executable, "-B", *words],
        capture_output=True,
        text=True,
        timeout=200,
        cwd=HERE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
