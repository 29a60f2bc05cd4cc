"""Usage: message_counts.py TRACE_LIBRARY

Counts the rounds of a search request, and the messages of an error, from the ranks' MPI calls.
"""

import itertools
import subprocess
import sys
import tempfile
from collections import defaultdict, deque
from pathlib import Path

import numpy as np

DATA_TAG, ALARM_TAG = 1, 3
# Its length tells a request from every other message.
REQUEST = "1 1 1 1".ljust(776) + "\n"


def serve(folder, ranks, selection):
    """Each rank's events, for three requests and then one that finds the gallery changed."""
    gallery = folder / "gallery.npy"
    np.save(gallery, np.random.default_rng(1).random((64 * ranks, 4), dtype=np.float32))
    command = ["mpirun", "-n", str(ranks), "--bind-to", "none", "-x", f"LD_PRELOAD={sys.argv[1]}"]
    command += ["-x", f"MESSAGE_TRACE={folder}", "shardrun", "search", "--gallery", str(gallery)]
    command += ["--queries", "-", "--backend", "cpu", *selection]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1
    ) as server:
        for _ in range(3):
            server.stdin.write(REQUEST)
            assert server.stdout.readline().count(",") > 4
        with gallery.open("ab") as file:
            file.write(b"more")
        assert "changed" in server.communicate(REQUEST)[1]
    lines = [(folder / str(rank)).read_text().splitlines() for rank in range(ranks)]
    return [[(kind, *map(int, rest)) for kind, *rest in map(str.split, own)] for own in lines]


def rounds_at_root(events):
    """The root's events, each with its round. A rank sends one message in a round."""
    queues = [deque(event for event in own if event[2] == DATA_TAG) for own in events]
    clocks = [0] * len(events)
    in_flight = defaultdict(deque)
    timed = []
    while any(queues):
        left = sum(map(len, queues))
        for rank, queue in enumerate(queues):
            while queue and (queue[0][0] == "send" or in_flight[queue[0][1], rank]):
                kind, peer, _, count = queue.popleft()
                if rank == 0:
                    timed.append((kind, count, clocks[0]))
                if kind == "send":
                    clocks[rank] += 1
                    in_flight[rank, peer].append(clocks[rank])
                else:
                    clocks[rank] = max(clocks[rank], in_flight[peer, rank].popleft())
        assert sum(map(len, queues)) < left, "a message was received that nobody sent"
    return timed


def check(ranks, selection):
    depth = ranks.bit_length() - 1
    with tempfile.TemporaryDirectory() as folder:
        events = serve(Path(folder), ranks, selection)
    timed = rounds_at_root(events)
    starts = [i for i, event in enumerate(timed) if event[:2] == ("send", len(REQUEST))][::depth]
    assert len(starts) == 4
    for start, end in itertools.pairwise(starts[1:]):
        rounds = timed[end][2] - timed[start][2]
        assert 2 * depth <= rounds <= 2 * depth + 2, rounds
        assert end - start <= 2 * depth, "the root's messages must not grow with the ranks"
    alarms = sum(event[0] == "send" and event[2] == ALARM_TAG for own in events for event in own)
    collectives = sum(event[0] == "collective" for event in events[0])
    print(f"{ranks} ranks, {selection[0]}: {rounds} rounds for a request")
    print(f"an error: {alarms} alarms, and {collectives} all-reduces")
    assert 0 < alarms <= 2 * ranks * depth
    assert collectives <= 12


check(64, ["--top", "5"])
check(8, ["--threshold", "3.2"])
