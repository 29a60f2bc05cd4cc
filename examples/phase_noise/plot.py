"""Plot a phase noise signal's spectrum over its mask: plot.py MASK SIGNAL SAMPLE_RATE PICTURE"""

import sys

import matplotlib.pyplot as plt
import numpy as np


def main(mask_path: str, signal_path: str, rate: float, picture: str) -> None:
    offsets, levels = np.loadtxt(mask_path, delimiter=",", skiprows=1).T
    signal = np.load(signal_path)

    # L(f) is the two-sided density of the phase.
    window = np.hanning(len(signal))
    density = np.abs(np.fft.rfft(signal * window)) ** 2 / (rate * np.sum(window**2))
    frequencies = np.fft.rfftfreq(len(signal), 1 / rate)
    edges = np.geomspace(offsets[0], offsets[-1], 51)
    power = np.histogram(frequencies, edges, weights=density)[0]
    mean = power / np.histogram(frequencies, edges)[0]

    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    axes.semilogx(offsets, levels, color="black", label="mask")
    axes.semilogx(np.sqrt(edges[:-1] * edges[1:]), 10 * np.log10(mean), "o", label="signal")
    axes.set(xlabel="offset (Hz)", ylabel="phase noise (dBc/Hz)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), sys.argv[4])
