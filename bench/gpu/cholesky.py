"""The row for cholesky, beside PyTorch's batched call of cuSOLVER."""

import torch
from checks import check_cholesky
from harness import Arrays

from gpu import device
from gpu.comparison import GpuBench, Workload, unprepared
from gpu.device import Tensors

DIMS = 64


def factorise(matrices: torch.Tensor) -> Tensors:
    factor = torch.linalg.cholesky_ex(matrices).L
    return {"factor": factor, "logdet": 2 * factor.diagonal(dim1=1, dim2=2).log().sum(1)}


def run(bench: GpuBench) -> None:
    count = bench.size(10_000)
    label = f"cholesky {count:,} x {DIMS} x {DIMS}"
    if not bench.wants(label):
        return
    generated, _ = bench.generate("cholesky", ["--matrices", count, "--dims", DIMS])
    inputs = {"matrices": generated["matrices"]}
    words = ["cholesky", "--matrices", bench.generated("matrices")]
    matrices = device.upload(inputs)["matrices"]

    def check(outputs: Arrays) -> None:
        check_cholesky(device.upload(outputs)["factor"], matrices, label)

    peers = {"torch": unprepared(factorise)}
    bench.compare(Workload(label, words, inputs, peers, check, 1, repeats=5))
