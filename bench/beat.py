"""The rows for beat, beside the faster of two non-uniform FFTs with NumPy."""

from functools import partial

import beat_peer
import numpy as np
import tones_peer
from harness import Array, Bench, best_seconds, generate, require

RADAR = ["beat", "--carrier", beat_peer.CARRIER, "--slope", beat_peer.SLOPE]


def scene(bench: Bench, targets: int, chirps: int, layout: str = "grid") -> dict[str, Array]:
    sizes = ["--targets", targets, "--chirps", bench.size(chirps), "--samples", 256]
    return generate(bench, "beat", [*sizes, "--layout", layout])


def compare(bench: Bench, label: str, inputs: dict[str, Array], target: float) -> None:
    ours = bench.run([*RADAR, *bench.options(inputs)])
    # Each side is allowed the tolerance for φ(t) and for φ(t − τ).
    bound = np.abs(inputs["gains"]).sum() * 4 * tones_peer.TOLERANCE * 2 * inputs["amps"].sum()
    peers, difference = {}, 0.0
    for transform in tones_peer.TRANSFORMS:
        work = partial(beat_peer.beat, inputs, transform)
        difference = max(difference, np.abs(work() - ours.outputs["beat"]).max())
        require(difference <= bound, label)
        peers[transform] = best_seconds(work)
    note = f"{ours.report['method']}; they differ by {difference:.0e}"
    bench.row(label, ours.seconds, peers, target, note)


def run_targets(bench: Bench) -> None:
    inputs = scene(bench, 100, 2048)
    if bench.wants(label := "beat 100 moving targets, 10,000 tones"):
        compare(bench, label, inputs, 30)
    words = [*RADAR, *bench.options(inputs)]
    scripts = {name: [beat_peer.__file__, ".", name] for name in tones_peer.TRANSFORMS}
    bench.compare_process("beat process", words, scripts)
    bench.compare_ranks("beat on 2 ranks", words)


def run_other_shapes(bench: Bench) -> None:
    for targets, chirps, layout in (
        (1, 2048, "grid"),
        (10_000, 8, "grid"),
        (20, 2048, "jittered"),
        (20, 512, "scattered"),
    ):
        if bench.wants(label := f"beat {targets:,} x {chirps} x 256, {layout}"):
            compare(bench, label, scene(bench, targets, chirps, layout), 1)
