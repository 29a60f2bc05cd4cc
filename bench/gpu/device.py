"""The peers' device: moving arrays, compiling and timing. With no GPU, it is the CPU."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import NoReturn, TypeVar

import torch
from harness import Array, Arrays

Tensors = Mapping[str, torch.Tensor]
Function = TypeVar("Function", bound=Callable[..., object])

HAS_CARD: bool = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_CARD else "cpu")
MOST_CALLS = 20 if HAS_CARD else 2
ENOUGH_SECONDS = 0.15
PINNED_BYTES = 1 << 26

torch.set_float32_matmul_precision("highest")  # No TF32.


def synchronize() -> None:
    if HAS_CARD:
        torch.cuda.synchronize()


def release() -> None:
    """Give PyTorch's spare memory back, so that shardrun finds it free."""
    if HAS_CARD:
        torch.cuda.empty_cache()


def best_seconds(work: Callable[[], object]) -> float:
    """The fastest of several calls of work that is already warm."""
    times: list[float] = []
    while len(times) < MOST_CALLS and (len(times) < 2 or sum(times) < ENOUGH_SECONDS):
        synchronize()
        start = time.perf_counter()
        work()
        synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise TimeoutError(f"stopped after {seconds} s")

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def compiled(function: Function) -> Function:
    fused: Function = torch.compile(function, dynamic=False)
    return fused


def send_directly(host: torch.Tensor) -> torch.Tensor:
    return host.to(DEVICE)


def send_pinned(host: torch.Tensor) -> torch.Tensor:
    """All cores copy a piece to pinned memory while the piece before it travels."""
    if not HAS_CARD or host.nbytes < PINNED_BYTES:
        return send_directly(host)
    sent = torch.empty(host.shape, dtype=host.dtype, device=DEVICE)
    length = PINNED_BYTES // host.element_size()
    for piece, place in zip(host.flatten().split(length), sent.view(-1).split(length), strict=True):
        pinned = piece.pin_memory()
        synchronize()
        place.copy_(pinned, non_blocking=True)
    return sent


@cache
def best_sender() -> tuple[Callable[[torch.Tensor], torch.Tensor], float]:
    """The faster way to the device, and its bytes a second."""
    host = torch.ones(8 * PINNED_BYTES if HAS_CARD else 1, dtype=torch.uint8)
    ways = (send_directly, send_pinned)
    rates = {send: host.nbytes / best_seconds(partial(send, host)) for send in ways}
    return max(rates.items(), key=lambda entry: entry[1])


@cache
def copy_rate() -> float:
    """The bytes that a copy within the device reads and writes in a second."""
    source = torch.rand(1 << (29 if HAS_CARD else 24), device=DEVICE)
    return float(2 * source.nbytes / best_seconds(partial(torch.empty_like(source).copy_, source)))


def upload(arrays: Arrays) -> Tensors:
    send, _ = best_sender()
    return {name: send(torch.from_numpy(values)) for name, values in arrays.items()}


def download(tensors: Tensors) -> dict[str, Array]:
    # Without blocking, the copies go to pinned memory, which is faster and is used again.
    copies = {name: values.to("cpu", non_blocking=True) for name, values in tensors.items()}
    synchronize()
    return {name: values.numpy() for name, values in copies.items()}
