"""An FMCW beat signal with a non-uniform FFT for the noise, and NumPy for the rest.

As a script it is the peer's whole process: beat_peer.py FOLDER_OF_INPUTS TRANSFORM
"""

import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tones_peer import THREADS, TOLERANCE, TRANSFORMS, Array

NAMES = ("freqs", "amps", "phases", "times", "delays", "gains")
CARRIER = 77e9
SLOPE = 1e13
# One transform serves a stretch of chirps for all targets, so that its grid stays near the cache.
POINTS_AT_ONCE = 2**20


def beat(inputs: Mapping[str, Array], transform: str) -> Array:
    """The threads divide the chirps, so that NumPy too has every core."""
    freqs, amps, phases, times, delays, gains = (inputs[name] for name in NAMES)
    strengths = 2 * amps * np.exp(1j * phases)
    delays = np.broadcast_to(delays.reshape(len(gains), -1), (len(gains), len(times)))

    def stretch(rows: Array) -> Array:
        sent, delay = times[rows], delays[:, rows, None]
        points = np.concatenate([sent[None], sent - delay])
        sums = TRANSFORMS[transform](freqs, strengths, points.ravel(), TOLERANCE, 1)
        noise = sums.real.reshape(points.shape)
        start = 2 * np.pi * (delay * (CARRIER - SLOPE * delay / 2) % 1)
        rate, since = 2 * np.pi * SLOPE * delay, sent - sent[:, :1]
        total = np.zeros(sent.shape, complex)
        for target, gain in enumerate(gains):
            total += gain * np.exp(1j * (start[target] + rate[target] * since - noise[1 + target]))
        return np.asarray(total * np.exp(1j * noise[0]))

    rounds = -(-times.size * (len(gains) + 1) // (POINTS_AT_ONCE * THREADS))
    stretches = np.array_split(np.arange(len(times)), min(rounds * THREADS, len(times)))
    with ThreadPoolExecutor(THREADS) as pool:
        return np.concatenate(list(pool.map(stretch, stretches)))


def main(folder: Path, transform: str) -> None:
    inputs = {name: np.load(folder / f"{name}.npy") for name in NAMES}
    np.save(folder / "peer.npy", beat(inputs, transform))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
