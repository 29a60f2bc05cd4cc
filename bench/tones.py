"""The rows for tones, beside FINUFFT's type 3 transform. Both sides' times include planning."""

from functools import partial

import numpy as np
import tones_peer
from checks import TONES_INPUTS, TONES_TOLERANCE, tones_error
from harness import Array, Bench, best_seconds, generate, require

TARGETS = {"grid": 10, "jittered": 2, "scattered": 2}


def radar(bench: Bench, layout: str, count: int) -> dict[str, Array]:
    return generate(
        bench, "tones", ["--tones", count, "--chirps", bench.size(2048), "--layout", layout]
    )


def compare(bench: Bench, label: str, inputs: dict[str, Array], target: float) -> None:
    ours = bench.run(["tones", *bench.options(inputs)])
    if "mask" in inputs:
        inputs = inputs | ours.outputs
        label += f", {len(inputs['freqs']):,} tones"
    our_error = tones_error(ours.outputs["signal"], inputs)
    require(our_error <= TONES_TOLERANCE, label)

    # FINUFFT gets its faster upsampling, and a looser tolerance wherever it is the more accurate.
    freqs, amps, phases, times = (inputs[name] for name in TONES_INPUTS)
    results = []
    for upsampling in (1.25, 2.0):
        for tolerance in TONES_TOLERANCE * np.logspace(0, 4, 9):
            work = partial(tones_peer.signal, freqs, amps, phases, times, tolerance, upsampling)
            if (error := tones_error(work(), inputs)) >= our_error:
                break
        results.append((best_seconds(work), error))
    seconds, error = min(results)
    note = f"{ours.report['method']}; errors {our_error:.0e} and {error:.0e}"
    bench.row(label, ours.seconds, {"FINUFFT": seconds}, target, note)


def run_targets(bench: Bench) -> None:
    for layout, target in TARGETS.items():
        inputs = radar(bench, layout, 10_000)
        if bench.wants(label := f"tones 10,000 tones, {layout}"):
            compare(bench, label, inputs, target)
        words = ["tones", *bench.options(inputs)]
        bench.compare_process(
            f"tones process, {layout}", words, {"FINUFFT": [tones_peer.__file__, "."]}
        )
        bench.compare_ranks(f"tones on 2 ranks, {layout}", words)


def run_masks(bench: Bench) -> None:
    """FINUFFT is given the tones that we chose, and our time includes choosing them."""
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
