"""A sum of tones with FINUFFT.

As a script it is the peer's whole process: tones_peer.py FOLDER_OF_INPUTS
"""

import sys
from pathlib import Path
from typing import Any

import finufft
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def signal(
    freqs: Array, amps: Array, phases: Array, times: Array, tolerance: float, upsampling: float
) -> Array:
    strengths = 2 * amps * np.exp(1j * phases)
    values = finufft.nufft1d3(
        2 * np.pi * freqs, strengths, times.ravel(), eps=tolerance, upsampfac=upsampling, showwarn=0
    )
    return np.asarray(values.real.reshape(times.shape))


def main(folder: Path) -> None:
    freqs, amps, phases, times = (
        np.load(folder / f"{name}.npy") for name in ("freqs", "amps", "phases", "times")
    )
    np.save(folder / "peer.npy", signal(freqs, amps, phases, times, 1e-8, 1.25))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
