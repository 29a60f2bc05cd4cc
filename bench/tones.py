"""The rows for tones, beside type 3 non-uniform FFTs. Both sides' times include planning."""

from functools import partial

import numpy as np
import tones_peer
from checks import TONES_INPUTS, TONES_TOLERANCE, tones_error
from harness import Array, Bench, best_seconds, generate, require

TARGETS = {"grid": 10, "jittered": 2, "scattered": 2}


def radar(bench: Bench, layout: str, count: int, chirps: int = 2048) -> dict[str, Array]:
    return generate(
        bench, "tones", ["--tones", count, "--chirps", bench.size(chirps), "--layout", layout]
    )


def compare(bench: Bench, label: str, inputs: dict[str, Array], target: float) -> None:
    ours = bench.run(["tones", *bench.options(inputs)])
    if "mask" in inputs:
        inputs = inputs | ours.outputs
        label += f", {len(inputs['freqs']):,} tones"
    our_error = tones_error(ours.outputs["signal"], inputs)
    require(our_error <= TONES_TOLERANCE, label)

    # A peer gets a looser tolerance wherever it is the more accurate.
    freqs, amps, phases, times = (inputs[name] for name in TONES_INPUTS)
    results = []
    for name, transform in tones_peer.VARIANTS.items():
        for tolerance in TONES_TOLERANCE * np.logspace(0, 4, 9):
            work = partial(tones_peer.signal, freqs, amps, phases, times, transform, tolerance)
            if (error := tones_error(work(), inputs)) >= our_error:
                break
        results.append((best_seconds(work), error, name))
    seconds, error, name = min(results)
    note = f"{ours.report['method']}; errors {our_error:.0e} and {error:.0e}"
    bench.row(label, ours.seconds, {name: seconds}, target, note)


def run_targets(bench: Bench) -> None:
    for layout, target in TARGETS.items():
        inputs = radar(bench, layout, 10_000)
        if bench.wants(label := f"tones 10,000 tones, {layout}"):
            compare(bench, label, inputs, target)
        words = ["tones", *bench.options(inputs)]
        scripts = {name: [tones_peer.__file__, ".", name] for name in tones_peer.TRANSFORMS}
        bench.compare_process(f"tones process, {layout}", words, scripts)
        bench.compare_ranks(f"tones on 2 ranks, {layout}", words)
        if bench.wants(label := f"tones 10,000 tones, {layout}, a tenth of the chirps"):
            compare(bench, label, radar(bench, layout, 10_000, chirps=204), 2)


def run_masks(bench: Bench) -> None:
    """The peers are given the tones that we chose, and our time includes choosing them."""
    mask = np.array([[1e3, -80], [1e5, -90], [1e6, -110], [2e7, -130]])
    records = {
        "one chirp": np.arange(2048) / 40e6,
        "a frame": np.arange(256)[:, None] * 60e-6 + np.arange(2048) / 40e6,
        "scattered": np.sort(np.random.default_rng(0).uniform(0, 0.02, 500_000)),
        "slow samples": np.arange(bench.size(100_000)) / 1e5,
    }
    for name, times in records.items():
        if bench.wants(label := f"tones mask, {name}"):
            compare(bench, label, {"mask": mask, "times": times}, 2)


def run_other_shapes(bench: Bench) -> None:
    for layout in TARGETS:
        for count in (10, 100, 1000, 100_000, 1_000_000):
            for spacing in ("log", "linear"):
                if bench.wants(label := f"tones {count:,} {spacing}, {layout}"):
                    inputs = radar(bench, layout, count)
                    if spacing == "linear":
                        inputs["freqs"] = np.linspace(10, 1e7, count)
                    compare(bench, label, inputs, 1)

    random = np.random.default_rng(0)
    shapes = {
        "300 tones, 1,000 times": (random.uniform(0, 50, 300), random.uniform(0, 9, 1000)),
        "unsorted 10^6, audio": (random.uniform(20, 2e4, 10**6), np.arange(480_000) / 48e3),
        "10^5 narrow at 77 GHz": (
            77e9 + random.uniform(0, 1e6, 10**5),
            random.uniform(0, 1e-3, 10**6),
        ),
        "10^6 tones, 20 times": (random.uniform(0, 1e3, 10**6), random.uniform(0, 1, 20)),
    }
    for name, (freqs, times) in shapes.items():
        if bench.wants(label := f"tones {name}"):
            amps, phases = random.random((2, len(freqs)))
            compare(
                bench,
                label,
                dict(zip(TONES_INPUTS, (freqs, amps, 6 * phases, times), strict=True)),
                1,
            )
