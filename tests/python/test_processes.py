"""Threads, signals, child processes, ranks and GPUs."""

import multiprocessing
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import shardrun as sr
from support import assert_same, normal, run_python

ENDLESS = {"theta": np.zeros(3000), "confidence": 0.5, "steps": 10**6}


def test_threads_share_an_index():
    gallery = normal(3000, 16)
    index = sr.Index(gallery, "l2")

    def find(row):
        sr.Index(gallery[:9])  # Its end must not wait for a thread that waits for the GIL.
        return index.search(gallery[row], top=1)[1].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(find, range(400))) == list(range(400))


def test_ctrl_c_ends_a_call():
    """The timer could not fire if the call held the GIL."""
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        sr.agents(**ENDLESS)
    assert sr.reduce([1, 2]).sum == 3


def test_a_signal_handler_keeps_its_exception():
    def give_up(*_):
        raise TimeoutError

    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(TimeoutError):
        sr.agents(**ENDLESS)
    signal.signal(signal.SIGALRM, earlier)


def test_a_long_call_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    code = "import shardrun; shardrun.agents([0] * 3000, 0.5, steps=10**6)"
    with subprocess.Popen([sys.executable, "-B", "-c", code], stderr=terminal) as child:
        os.close(terminal)
        shown = os.read(screen, 100)
        child.kill()
    assert b"agents [" in shown


def test_a_busy_daemon_thread_holds_nothing_up():
    run_python(
        "-c",
        """import os, threading, time, shardrun as sr
kept, dropped = sr.Index([[1.0]]), sr.Index([[1.0]])
threading.Thread(target=lambda: sr.agents([0] * 2000, 0.5, steps=10**6), daemon=True).start()
time.sleep(0.2)
del dropped
if os.fork() == 0:
    try:
        kept.search([1])
    except RuntimeError as error:
        os._exit("forked" not in str(error))
    os._exit(2)
assert os.wait()[1] == 0""",
    )


def search_in_child(index, queries):
    return index.search(queries), sr.reduce(queries).sum


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method):
    with sr.Session(backend="cpu"):
        index, queries = sr.Index(normal(20_000, 32)), normal(300, 32, seed=1)
        wanted = search_in_child(index, queries)
        with multiprocessing.get_context(method).Pool(1) as pool:
            found = pool.apply_async(search_in_child, (index, queries)).get(60)
    assert_same(found[0], wanted[0])
    assert found[1] == wanted[1]


@pytest.mark.parametrize("library", ["sklearn", "torch"])
@pytest.mark.parametrize("comes_first", [True, False])
def test_lives_beside_another_openmp(library, comes_first):
    pytest.importorskip(library)
    module, work = {
        "sklearn": ("sklearn.cluster", "sklearn.cluster.KMeans(3, n_init=1).fit(x)"),
        "torch": ("torch", "torch.from_numpy(x).exp().sum()"),
    }[library]
    imports = f"{module}, shardrun" if comes_first else f"shardrun, {module}"
    run_python(
        "-c",
        f"""import {imports}, numpy
x = numpy.random.default_rng(0).random((20000, 8))
for _ in range(3):
    {work}
    assert (shardrun.search(x, queries=x[:99], metric="l2").indices[:, 0] == range(99)).all()""",
    )


def test_memory_does_not_grow():
    index, model, vector = sr.Index(normal(50, 4)), sr.Gaussian([[0.0] * 4], np.eye(4)), normal(4)

    def resident_after(calls):
        for _ in range(calls):
            index.search(vector), model.predict(vector), sr.reduce(vector)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(2000)
    assert resident_after(30_000) - before < 8 * 30_000


def test_mpi_loads_only_for_a_communicator():
    code = "import shardrun; shardrun.reduce([1]); print(open('/proc/self/maps').read())"
    assert "libmpi" not in run_python("-c", code)
    with pytest.raises(ValueError, match="within `with"):
        sr.Shard([1])


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks(ranks):
    launcher = ["mpirun", "-n", str(ranks), "--bind-to", "none"]
    assert run_python("-m", "mpi4py", "on_ranks.py", through=launcher).count("passed") == ranks


def test_gpu_arrays():
    if not shutil.which("on-simulator"):
        pytest.skip("this build has no CUDA")
    assert "passed" in run_python(
        "on_simulator.py", through=["env", "PTXSIM_SMS=2", "on-simulator"]
    )
