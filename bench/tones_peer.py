"""A sum of tones with a type 3 non-uniform FFT, from FINUFFT or ducc0.

As a script it is the peer's whole process: tones_peer.py FOLDER_OF_INPUTS TRANSFORM
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Its arguments are the frequencies, strengths, times, tolerance and threads.
Transform = Callable[[Array, Array, Array, float, int], Array]

TOLERANCE = 1e-8
THREADS = len(os.sched_getaffinity(0))


# Each imports its library itself, so that a whole process pays for only one.
def by_finufft(
    freqs: Array,
    strengths: Array,
    times: Array,
    tolerance: float,
    threads: int,
    upsampling: float = 1.25,
) -> Array:
    import finufft

    return np.asarray(
        finufft.nufft1d3(
            2 * np.pi * freqs,
            strengths,
            times,
            eps=tolerance,
            upsampfac=upsampling,
            nthreads=threads,
            showwarn=0,
        )
    )


def by_ducc(freqs: Array, strengths: Array, times: Array, tolerance: float, threads: int) -> Array:
    import ducc0

    return np.asarray(
        ducc0.nufft.experimental.nu2nu(
            points_in=strengths,
            coord_in=2 * np.pi * freqs[:, None],
            coord_out=times[:, None],
            forward=False,
            epsilon=tolerance,
            nthreads=threads,
        )
    )


TRANSFORMS: dict[str, Transform] = {"FINUFFT": by_finufft, "ducc0": by_ducc}
# ducc0 chooses its own upsampling.
VARIANTS: dict[str, Transform] = TRANSFORMS | {"FINUFFT 2": partial(by_finufft, upsampling=2.0)}


def signal(
    freqs: Array,
    amps: Array,
    phases: Array,
    times: Array,
    transform: Transform,
    tolerance: float = TOLERANCE,
) -> Array:
    values = transform(freqs, 2 * amps * np.exp(1j * phases), times.ravel(), tolerance, THREADS)
    return np.asarray(values.real.reshape(times.shape))


def main(folder: Path, transform: str) -> None:
    freqs, amps, phases, times = (
        np.load(folder / f"{name}.npy") for name in ("freqs", "amps", "phases", "times")
    )
    np.save(folder / "peer.npy", signal(freqs, amps, phases, times, TRANSFORMS[transform]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
