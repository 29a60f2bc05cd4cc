"""limber in vectorised NumPy and SciPy. As a script, it is the whole process."""

import numpy as np
from harness import Array
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline

NAMES = ("chi", "windows", "wavenumbers", "power", "ells")


def simpson_weights(chi: Array) -> Array:
    """A node's weight depends on its neighbours alone, so short stretches give them all."""
    weights = np.zeros(len(chi))
    for first in range(0, len(chi), 64):
        low, high = max(first - 2, 0), first + 67
        high = len(chi) if high > len(chi) - 3 else high
        found = simpson(np.eye(high - low), x=chi[low:high])
        weights[first : first + 64] = found[first - low : first - low + 64]
    return weights


def plan(chi: Array, wavenumbers: Array, ells: Array) -> tuple[Array, ...]:
    """What all cosmologies share.

    Splines are linear in their values, so one matrix gives every node's curvatures.
    """
    knots = np.log(wavenumbers)
    to_bends = CubicSpline(knots, np.eye(len(knots)))(knots, 2).T / 6
    x = np.log((ells + 0.5) / chi[:, None])
    piece = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    gap = np.diff(knots)[piece]
    right = np.clip((x - knots[piece]) / gap, 0, 1)
    left = 1 - right
    left_bend, right_bend = (left**3 - left) * gap**2, (right**3 - right) * gap**2
    weights = (simpson_weights(chi) / chi**2)[:, None] * ((x >= knots[0]) & (x <= knots[-1]))
    at = piece + len(knots) * np.arange(len(chi))[:, None]
    return to_bends, at, left, right, left_bend, right_bend, weights


def spectra(chi: Array, windows: Array, wavenumbers: Array, power: Array, ells: Array) -> Array:
    to_bends, at, left, right, left_bend, right_bend, weights = plan(chi, wavenumbers, ells)
    after = at + 1
    i, j = np.tril_indices(windows.shape[1])
    cl = np.empty((len(power), len(ells), windows.shape[1], windows.shape[1]))
    for table, bins, out in zip(power, windows, cl, strict=True):
        logs = np.log(table)
        bends = logs @ to_bends
        found = left * logs.take(at) + right * logs.take(after)
        found += left_bend * bends.take(at) + right_bend * bends.take(after)
        out[:, i, j] = out[:, j, i] = ((bins[i] * bins[j]) @ (np.exp(found) * weights)).T
    return cl


if __name__ == "__main__":
    np.save("peer.npy", spectra(*(np.load(f"{name}.npy") for name in NAMES)))
