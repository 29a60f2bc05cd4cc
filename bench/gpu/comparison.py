"""Running one workload on both sides, checking every result, and printing its rows."""

import shutil
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness import Arrays, Bench, Run, Words, execute, generate, load_arrays, require

from gpu import device
from gpu.device import Tensors

Work = Callable[[], Tensors]
# A peer prepares what depends on a gallery or a model alone, as we do, and returns the rest.
Peer = Callable[[Tensors], Work]
Check = Callable[[Arrays], None]

# For a process of ours, or a peer's first call with its compiling.
LIMIT_SECONDS = 45 if device.HAS_CARD else 900
# The first opens the GPU.
WHOLE_CALLS = 3 if device.HAS_CARD else 1


def unprepared(function: Callable[..., Tensors], **settings: object) -> Peer:
    """A peer that prepares nothing, and takes the inputs by their names."""
    return lambda inputs: partial(function, **inputs, **settings)


@dataclass
class Workload:
    label: str
    words: Words
    inputs: Arrays
    peers: Mapping[str, Peer]
    check: Check
    target: float
    # For peers that round more coarsely, or draw other random numbers.
    check_peer: Check | None = None
    # Options for many runs on one input, which a single call would not take.
    resident: Words = ()
    repeats: int = 20
    # The least that the work reads and writes, where bandwidth bounds it.
    moved_bytes: int = 0
    has_whole_call: bool = True


@dataclass
class Times:
    """Those of the sides that ran and were right."""

    ours: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    note: str = ""


class GpuBench(Bench):
    backend = "cuda"

    @contextmanager
    def going_on(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.failures.append(label)
            print(f"FAILED {label}\n{traceback.format_exc(limit=-3)[-2000:]}", flush=True)

    def generate(self, job: str, sizes: Words) -> tuple[Arrays, list[object]]:
        """A job's sample inputs, and the words that run it on their files."""
        inputs = generate(self, job, sizes)
        options = [word for name in inputs for word in (f"--{name}", self.generated(name))]
        return inputs, [job, *options]

    def generated(self, name: str) -> Path:
        return self.folder / "generated" / f"{name}.npy"

    def compare(self, work: Workload) -> None:
        resident = Times()
        with self.going_on(f"{work.label}, shardrun"):
            self.time_our_runs(work, resident)
        self.time_peers(work, resident)
        self.show(work.label, resident, work.target)
        if not (self.times_library and work.has_whole_call):
            return
        label, whole = f"{work.label}, whole call", Times()
        with self.going_on(f"{label}, shardrun"):
            whole.ours = self.time_our_call(work)
        if resident.peers:
            name = min(resident.peers, key=resident.peers.__getitem__)
            with self.going_on(f"{label}, {name}"):
                whole.peers[name] = time_peers_call(work, name)
        self.show(label, whole, 1)

    def time_our_runs(self, work: Workload, times: Times) -> None:
        device.release()
        repeats = work.repeats if device.HAS_CARD else 2
        command = self.command([*work.words, *work.resident, "--repeat", repeats])
        execute(command, limit=LIMIT_SECONDS)
        run = Run.read(self.folder / "out")
        require(run.report["backend"] == self.backend, f"{work.label}: the backend")
        work.check(run.outputs)
        times.ours = run.seconds
        times.note = f"prepare {run.report['seconds']['prepare']:.2f} s"
        if work.moved_bytes:
            times.note += f", {work.moved_bytes / run.seconds / device.copy_rate():.0%} of a copy"

    def time_our_call(self, work: Workload) -> float:
        device.release()
        out = self.folder / "called"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        options = ["--backend", self.backend, "--repeat", WHOLE_CALLS, "--out", out]
        seconds = float(execute(["time_library", *work.words, *options], limit=LIMIT_SECONDS))
        work.check(load_arrays(out))
        return seconds

    def time_peers(self, work: Workload, times: Times) -> None:
        inputs = device.upload(work.inputs)
        for name, peer in work.peers.items():
            with self.going_on(f"{work.label}, {name}"):
                with device.time_limit(LIMIT_SECONDS):
                    call = peer(inputs)
                    outputs = device.download(call())
                (work.check_peer or work.check)(outputs)
                times.peers[name] = device.best_seconds(call)

    def show(self, label: str, times: Times, target: float) -> None:
        ranked = sorted(times.peers.items(), key=lambda entry: entry[1])
        line = f"{label:<62}" + (f"{1e3 * times.ours:10.3f} ms" if times.ours else f"{'-':>13}")
        if ranked:
            name, seconds = ranked[0]
            line += f"  {name:>18}{1e3 * seconds:10.3f} ms "
            if times.ours and device.HAS_CARD:
                line += self.judge(label, seconds / times.ours, target)
            elif times.ours:
                self.rows += 1
                line += " (REHEARSAL, not a GPU)"
        print(f"{line} {times.note}".rstrip(), flush=True)
        if others := [f"{name} {1e3 * seconds:.3f} ms" for name, seconds in ranked[1:]]:
            print(f"    slower peers: {'; '.join(others)}", flush=True)


def time_peers_call(work: Workload, name: str) -> float:
    def call() -> Arrays:
        return device.download(work.peers[name](device.upload(work.inputs))())

    (work.check_peer or work.check)(call())
    return device.best_seconds(call)
