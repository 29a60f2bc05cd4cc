"""The rows for search, beside float32 products and selection in PyTorch."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import Array, Arrays
from search_answers import THRESHOLDS, Answers
from search_shapes import SHAPES

from gpu import device
from gpu.comparison import GpuBench, Peer, Work, Workload
from gpu.device import Tensors

CHECKED_QUERIES = 4
PEER_SLACK = 1e-4
GROUP = 64


@dataclass
class Case:
    label: str
    queries: int
    target: float = 1
    metric: str = "dot"
    # With none, the metric's threshold selects.
    top: int | None = 10
    method: str = "screen"


def unit_rows(rows: torch.Tensor) -> torch.Tensor:
    return rows / torch.linalg.vector_norm(rows, dim=1, keepdim=True)


def exact_merits(inputs: Arrays, metric: str) -> dict[int, Array]:
    """Every score of a few queries in float64, with distances negated."""
    chosen = np.unique(np.linspace(0, len(inputs["queries"]) - 1, CHECKED_QUERIES, dtype=int))
    sent = device.upload({"gallery": inputs["gallery"], "queries": inputs["queries"][chosen]})
    queries = sent["queries"].double()
    blocks = []
    for stored in sent["gallery"].split(1 << 18):
        rows = stored.double()
        if metric == "l2":
            blocks.append(-torch.stack([(rows - query).norm(dim=1) for query in queries]))
        else:
            blocks.append(
                queries @ rows.T if metric == "dot" else unit_rows(queries) @ unit_rows(rows).T
            )
    return dict(zip(chosen.tolist(), torch.cat(blocks, 1).cpu().numpy(), strict=True))


def best_of(scores: torch.Tensor, k: int, by_groups: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """The best k lie in the k groups with the best maxima, which one pass finds."""
    count, width = scores.shape
    if not by_groups or width % GROUP or width < 4 * k * GROUP:
        values, places = scores.topk(min(k, width))
        return values, places
    # A group's members are spread out, so that neighbouring threads read neighbouring scores.
    stride = width // GROUP
    groups = scores.view(count, GROUP, stride).amax(1).topk(k, sorted=False).indices
    members = (groups[:, :, None] + torch.arange(0, width, stride, device=scores.device)).flatten(1)
    values, places = scores.gather(1, members).topk(k)
    return values, members.gather(1, places)


class Gallery:
    """Held in float32, with what the metric needs of it worked out beforehand."""

    def __init__(self, stored: torch.Tensor, metric: str) -> None:
        self.metric = metric
        self.rows = self.converted(stored)
        self.bias = self.rows.norm(dim=1).square() / -2 if metric == "l2" else None

    def converted(self, rows: torch.Tensor) -> torch.Tensor:
        return unit_rows(rows.float()) if self.metric == "cosine" else rows.float()

    def merits(self, queries: torch.Tensor, block: slice) -> torch.Tensor:
        if self.bias is None:
            return queries @ self.rows[block].T
        return torch.addmm(self.bias[block], queries, self.rows[block].T)

    def top(self, asked: torch.Tensor, k: int, block_scores: int, by_groups: bool) -> Tensors:
        queries = self.converted(asked)
        length = max(block_scores // len(queries) // GROUP, 1) * GROUP
        # The rows that fill no group make a small block of their own.
        whole = len(self.rows) // GROUP * GROUP if by_groups else len(self.rows)
        edges = sorted({*range(0, whole, length), whole, len(self.rows)})
        found = []
        for start, end in zip(edges, edges[1:], strict=False):
            scores, places = best_of(self.merits(queries, slice(start, end)), k, by_groups)
            found.append((scores, places + start if start else places))
        scores, indices = found[0]
        if len(found) > 1:
            scores, places = torch.cat([block[0] for block in found], 1).topk(k)
            indices = torch.cat([block[1] for block in found], 1).gather(1, places)
        if self.metric == "l2":
            scores = (queries.square().sum(1, keepdim=True) - 2 * scores).sqrt()
        return {"indices": indices, "scores": scores}

    def above(self, asked: torch.Tensor) -> Tensors:
        """For one query, by a product or a cosine."""
        merits = self.merits(self.converted(asked), slice(None))[0]
        rows = (merits >= THRESHOLDS[self.metric]).nonzero()[:, 0]
        scores, order = merits[rows].sort(descending=True)
        return {"indices": rows[order], "scores": scores, "offsets": torch.tensor([0, len(rows)])}


def peers_for(case: Case, rows: int) -> dict[str, Peer]:
    def prepare(block_scores: int, by_groups: bool, inputs: Tensors) -> Work:
        gallery = Gallery(inputs["gallery"], case.metric)
        if case.top is None:
            return partial(gallery.above, inputs["queries"])
        return partial(gallery.top, inputs["queries"], case.top, block_scores, by_groups)

    if case.top is None:
        return {"torch": partial(prepare, 0, False)}
    powers = (27, 30) if rows * case.queries > 1 << 27 else (27,)
    return {
        f"torch {way} 2^{power}": partial(prepare, 1 << power, way == "groups")
        for power in powers
        for way in ("topk", "groups")
    }


def compare(bench: GpuBench, path: Path, gallery: Array, queries: Array, case: Case) -> None:
    label = f"search {case.label}, {case.metric}"
    inputs = {"gallery": gallery, "queries": queries[: case.queries]}
    answers = Answers(exact_merits(inputs, case.metric), case.metric, case.top)
    words = ["search", "--gallery", path, "--metric", case.metric]
    words += ["--queries", bench.save("queries", inputs["queries"])]
    words += ["--top", case.top] if case.top else ["--threshold", THRESHOLDS[case.metric]]
    check = partial(answers.check, label=label)
    workload = Workload(
        label,
        words,
        inputs,
        peers_for(case, len(gallery)),
        check,
        case.target,
        check_peer=partial(check, slack=PEER_SLACK),
        resident=["--method", case.method],
        repeats=20 if case.queries < 1000 else 5,
        # A single call chooses its own method, so the scan's would be timed twice.
        has_whole_call=case.method != "scan",
    )
    bench.compare(workload)


def run_targets(bench: GpuBench) -> None:
    rows = max(bench.size(5_000_000), 100)
    size = f"{rows:,} x 256"
    cases = [
        Case(f"{size}, 1 query, top 10", 1, 3),
        Case(f"{size}, 1 query, threshold", 1, 12, top=None),
        Case(f"{size}, 1,000 queries", 1000, 10),
        Case(f"{size}, 16 queries", 16),
        Case(f"{size}, 1 query, scan", 1, method="scan"),
        Case(f"{size}, 1 query, top 10", 1, metric="cosine"),
        Case(f"{size}, 1,000 queries", 1000, metric="l2"),
    ]
    cases = [case for case in cases if bench.wants(f"search {case.label}, {case.metric}")]
    if not cases:
        return
    inputs, _ = bench.generate("search", ["--rows", rows, "--queries", 1000])
    path = bench.generated("gallery")
    for case in cases:
        with bench.going_on(f"search {case.label}, {case.metric}"):
            compare(bench, path, inputs["gallery"], inputs["queries"], case)


def run_other_shapes(bench: GpuBench) -> None:
    for shape in SHAPES:
        case = Case(shape.label(bench), shape.queries, 1, shape.metric, shape.top, "auto")
        if shape.on_gpu and bench.wants(label := f"search {case.label}, {case.metric}"):
            with bench.going_on(label):
                gallery, queries = shape.make(bench)
                compare(bench, bench.save("gallery", gallery), gallery, queries, case)
