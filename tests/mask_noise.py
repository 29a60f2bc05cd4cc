"""The default of `tones --mask` against white Gaussian noise that is filtered to the same mask."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from scipy import stats

RATE = 40e6
SAMPLES = 512
MASK = np.array([[1e3, -80], [1e5, -90], [1e6, -110], [2e7, -130]])


def from_shardrun(times, *options):
    np.save("mask.npy", MASK)
    np.save("times.npy", times)
    words = ["--mask", "mask.npy", "--times", "times.npy", "--out", "out", "--overwrite"]
    subprocess.run(["shardrun", "tones", *words, "--quiet", *options], check=True)
    return np.load("out/signal.npy")


def filtered_noise(ticks, seed):
    length = 1 << int(np.log2(max(ticks.max(), RATE / MASK[0, 0])) + 2)
    freqs = np.fft.rfftfreq(length, 1 / RATE).clip(1)
    level = np.interp(np.log(freqs), np.log(MASK[:, 0]), MASK[:, 1], left=-np.inf)
    white = np.fft.rfft(np.random.default_rng(seed).standard_normal(length))
    return np.fft.irfft(white * np.sqrt(10 ** (level / 10) * RATE))[ticks]


def range_doppler(signal):
    """The power in each cell, without the lowest and highest ranges."""
    window = np.outer(np.hanning(len(signal) + 2)[1:-1], np.hanning(SAMPLES))
    return abs(np.fft.fft2(signal * window)[:, 8 : SAMPLES // 2 - 8]) ** 2


def relative_cells(chirps, spacing, seeds, *options):
    """Each side's cells, over the floor that further filtered noise shows at their range."""
    ticks = np.arange(chirps)[:, None] * spacing + np.arange(SAMPLES)
    ours = [from_shardrun(ticks / RATE, "--seed", str(seed), *options) for seed in range(seeds)]
    theirs = [filtered_noise(ticks, seed) for seed in range(2 * seeds)]
    maps = np.array([range_doppler(signal) for signal in ours + theirs])
    maps /= maps[2 * seeds :].mean(axis=(0, 1))
    # The window ties neighbouring cells together.
    return maps[:seeds, ::3, ::3].ravel(), maps[seeds : 2 * seeds, ::3, ::3].ravel()


class MaskNoise(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))

    def test_the_map_shows_a_floor(self):
        # One chirp, a frame, and a record whose gaps are far longer than its chirps.
        for chirps, spacing, seeds in ((1, 0, 60), (256, 2400, 2), (64, 60_000, 3)):
            with self.subTest(chirps=chirps, spacing=spacing):
                ours, theirs = relative_cells(chirps, spacing, seeds)
                self.assertGreater(stats.ks_2samp(ours, theirs).pvalue, 1e-3)
                self.assertAlmostEqual(ours.mean() / theirs.mean(), 1, delta=0.08)
                # A Gaussian cell passes this once in 10⁸ times.
                self.assertLess(ours.max(), 18.4 * theirs.mean())

    def test_few_tones_fail_the_same_test(self):
        ours, theirs = relative_cells(256, 2400, 1, "--count", "10000")
        self.assertLess(stats.ks_2samp(ours, theirs).pvalue, 1e-9)
        self.assertIn("too few", Path("out/report.json").read_text())


if __name__ == "__main__":
    unittest.main()
