"""The row for agents, beside PyTorch with one random bit for each link."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from checks import check_agents
from harness import Arrays
from links import checked_agents, our_links

from gpu import device
from gpu.comparison import GpuBench, Work, Workload
from gpu.device import Tensors

PROBABILITY = 0.5
BLOCKS = 20
WORD_BITS = 32


def block_sums(
    own: torch.Tensor, rates: torch.Tensor, links: torch.Tensor, others: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """`others` has every agent's angle, sine and cosine, and `links` a bit for each pair."""
    theta, sines, cosines = others
    bits = torch.arange(WORD_BITS, dtype=links.dtype, device=links.device)
    linked = ((links[:, :, None] >> bits) & 1).flatten(1)[:, : len(theta)] != 0
    weights = torch.where(linked, ((own[:, None] - theta).abs() * rates[:, None]).exp(), 0)
    return (weights * sines).sum(1), (weights * cosines).sum(1)


def prepare(summed: Callable[..., tuple[torch.Tensor, ...]], inputs: Tensors) -> Work:
    theta = inputs["theta"]
    count = len(theta)
    always = torch.nn.functional.pad(inputs["always"].int(), (0, -count % WORD_BITS))
    bits = torch.arange(WORD_BITS, device=device.DEVICE)
    always = (always.view(-1, WORD_BITS).long() << bits).sum(1).int()
    checked = torch.tensor(checked_agents(count), device=device.DEVICE)

    def step() -> Tensors:
        shape = (count, len(always))
        links = torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=device.DEVICE)
        links |= always
        others = torch.stack([theta, theta.sin(), theta.cos()])
        parts = (values.chunk(BLOCKS) for values in (theta, 1 / (inputs["confidence"] - 1), links))
        sums = [summed(*block, others) for block in zip(*parts, strict=True)]
        sines, cosines = map(torch.cat, zip(*sums, strict=True))
        return {"theta": torch.atan2(sines, cosines), "links": links[checked]}

    return step


def run(bench: GpuBench) -> None:
    count = max(bench.size(100_000), 400)
    label = f"agents {count:,}, p = {PROBABILITY}"
    if not bench.wants(label):
        return
    inputs, words = bench.generate("agents", ["--agents", count])
    links = our_links(count, PROBABILITY)

    def check(outputs: Arrays) -> None:
        check_agents(outputs["theta"], inputs, links, label)

    def check_peer(outputs: Arrays) -> None:
        bits = np.unpackbits(outputs["links"].view(np.uint8), 1, count, "little").astype(bool)
        check_agents(outputs["theta"], inputs, dict(zip(links, bits, strict=True)), label)

    peers = {
        "torch": partial(prepare, block_sums),
        "compiled": partial(prepare, device.compiled(block_sums)),
    }
    words += ["--probability", PROBABILITY]
    bench.compare(Workload(label, words, inputs, peers, check, 3, check_peer, repeats=5))
