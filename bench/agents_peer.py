"""One step of agents in parallel Numba. As a script, it reads the working folder's inputs."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def step_loop(theta: Array, confidence: Array, always: Array, probability: float) -> Array:
    sines, cosines = np.sin(theta), np.cos(theta)
    updated = theta.copy()
    for h in numba.prange(len(theta)):
        rate = -1 / (1 - confidence[h])
        sine = cosine = 0.0
        for j in range(len(theta)):
            if always[j] or np.random.random() < probability:  # noqa: NPY002
                weight = np.exp(rate * abs(theta[h] - theta[j]))
                sine += weight * sines[j]
                cosine += weight * cosines[j]
        updated[h] = np.arctan2(sine, cosine)
    return updated


step = numba.njit(parallel=True, fastmath=True, cache=True)(step_loop)

if __name__ == "__main__":
    np.save(
        "peer", step(*(np.load(f"{name}.npy") for name in ("theta", "confidence", "always")), 0.5)
    )
