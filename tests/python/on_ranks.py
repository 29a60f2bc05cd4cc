"""Run under mpirun: shards give what one process gives for the whole arrays."""

import os
import pickle
import signal
import threading
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import shardrun as sr
from mpi4py import MPI
from support import SAMPLES, assert_same, call, normal, sample

world = MPI.COMM_WORLD
# Each job's input to shard, and the outputs that follow its rows.
SHARDED = {
    "search": ("gallery", ""),
    "tones": ("times", "signal"),
    "beat": ("delays", ""),
    "gaussian": ("data", "loglik posterior logdensity label"),
    "cholesky": ("matrices", "factor logdet solution"),
    "agents": ("theta", "theta"),
    "bincount": ("values", ""),
    "reduce": ("values", ""),
    "filter": ("layer", ""),
    "limber": ("power", "cl"),
}


def own(array):
    """Uneven parts, of which the second of three is empty."""
    cuts = {1: [], 2: [len(array) // 5], 3: [len(array) // 3] * 2}[world.size]
    return np.split(array, cuts)[world.rank]


def check_job(job, session):
    arrays, options = sample(job)
    wanted = call(job, arrays, options).outputs
    name, following = SHARDED[job]
    wanted |= {output: own(wanted[output]) for output in following.split()}
    with session:
        found = call(job, arrays | {name: sr.Shard(own(arrays[name]))}, options)
    assert found.report["ranks"] == world.size
    if job == "tones":
        bound = 4e-8 * np.abs(arrays["amps"]).sum()
        np.testing.assert_allclose(found.signal, wanted["signal"], rtol=0, atol=bound, strict=True)
    else:
        assert_same(found.outputs, wanted)


def check_index(session):
    gallery, queries = normal(2000, 8), normal(9, 8, seed=1)
    whole, rows = sr.Index(gallery, "cosine"), own(gallery).copy()
    with session:
        index = sr.Index(sr.Shard(rows), "cosine")
        rows[:] = 0
        assert_same(index.search(sr.Shard(own(queries))), map(own, whole.search(queries)))
        assert_same(
            index.range_search(sr.Shard(own(queries)), 0.8), whole.range_search(own(queries), 0.8)
        )
    assert len(index) == 2000
    assert_same(index.search(queries), whole.search(queries))
    assert_same(index.search(None, top=2), map(own, whole.search(None, top=2)))
    assert_same(index.range_search(queries, 0.8), whole.range_search(queries, 0.8))
    if world.size == 1:
        assert_same(pickle.loads(pickle.dumps(index)).search(queries), whole.search(queries))
        return
    with pytest.raises(TypeError, match="save it"):
        pickle.dumps(index)


def check_errors(session):
    is_last = world.rank == world.size - 1
    with session:
        for bad, words in (([-1], "whole numbers"), (["a"], "real numbers")):
            with pytest.raises(ValueError, match=words):
                sr.bincount(sr.Shard(bad if is_last else [1]))
        with pytest.raises(ValueError, match="real numbers"):
            sr.Index(sr.Shard([["a"]] if is_last else [[1.0]]))
        frame = pd.DataFrame([{"a": 1, "b": 2} if is_last else {"b": 2, "a": 1}])
        for mistake in (
            lambda: sr.reduce(sr.Shard(frame)),
            lambda: sr.filter(table=sr.Shard(frame), where="a>0"),
            lambda: sr.reduce([world.rank]),
        )[: 3 * (world.size > 1)]:
            with pytest.raises(ValueError, match="shard"):
                mistake()
        if is_last:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            sr.agents(np.zeros(1000), 0.5, steps=10**6)
        assert sr.bincount(sr.Shard([0])).counts.tolist() == [world.size]
    other = mock.patch.object(MPI, "Get_library_version", lambda: "MPICH Version: 4.3\nand so on")
    with other, pytest.raises(RuntimeError, match=r"mpi4py uses MPICH Version: 4\.3; build both"):
        sr.Session(world)


session = sr.Session(comm=world, backend="cpu")
assert (session.rank, session.size) == (world.rank, world.size)
for job in SAMPLES:
    check_job(job, session)
check_index(session)
check_errors(session)
print("passed")
