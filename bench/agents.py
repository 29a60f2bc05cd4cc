"""The rows for agents, beside a parallel Numba loop."""

from functools import partial

import agents_peer
from checks import check_agents
from harness import Bench, best_seconds, generate
from links import our_links

TARGETS = {0.5: 15, 0.1: 8, 0.9: 8}


def compare(bench: Bench, count: int, probability: float, target: float) -> None:
    label = f"agents {count:,}, p = {probability}"
    if not bench.wants(label):
        return
    inputs = generate(bench, "agents", ["--agents", count])
    theta, confidence, always = (inputs[name] for name in ("theta", "confidence", "always"))
    words = ["agents", *bench.options(inputs), "--probability", probability]
    ours = bench.run(words)
    check_agents(ours.outputs["theta"], inputs, our_links(count, probability), label)
    seconds = best_seconds(partial(agents_peer.step, theta, confidence, always, probability))
    bench.row(label, ours.seconds, {"Numba": seconds}, target)
    if target == max(TARGETS.values()):
        bench.compare_ranks("agents on 2 ranks", words)
        bench.compare_process("agents process", words, {"Numba": [agents_peer.__file__]})


def run(bench: Bench) -> None:
    for probability, target in TARGETS.items():
        compare(bench, bench.size(20_000), probability, target)
    compare(bench, 333, 0.37, 1)
    compare(bench, 5_001, 0.01, 1)
