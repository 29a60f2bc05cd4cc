"""The beat signal as a radar engineer uses it, and its complex arrays."""

import io
import subprocess

import numpy as np
import pytest
import shardrun as sr
from support import assert_same, command

LIGHT = 299_792_458
RADAR = {"carrier": 77e9, "slope": 1e13}
MASK = np.array([[1e3, -80], [1e5, -90], [1e6, -110], [5e6, -130]])
TIMES = np.arange(4)[:, None] * 1e-5 + np.arange(16) * 1e-7
DELAYS = np.array([1e-7, 4e-7, 9e-7])
GAINS = np.array([1 + 2j, -0.5j, 0.25])


def test_a_range_doppler_map_shows_the_targets():
    chirps, samples, period, step = 32, 64, 1e-5, 1e-7
    times = np.arange(chirps)[:, None] * period + np.arange(samples) * step
    metres = LIGHT / (2 * RADAR["slope"] * samples * step)
    speed = LIGHT / (2 * RADAR["carrier"] * chirps * period)
    cells = np.array([[5, 10], [-9, 41], [0, 25]])
    gains = np.array([1, 0.3j, -0.1])
    ranges = cells[:, 1:] * metres + cells[:, :1] * speed * times[:, 0]
    beat = sr.beat(times=times, delays=2 * ranges / LIGHT, gains=gains, mask=MASK, **RADAR).beat
    picture = np.abs(np.fft.fft2(beat)) / beat.size
    peaks = np.argsort(-picture, axis=None)[:3]
    assert np.column_stack(np.unravel_index(peaks, beat.shape)).tolist() == (
        (cells % beat.shape).tolist()
    )
    np.testing.assert_allclose(picture.flat[peaks], np.abs(gains), rtol=0.02)


def test_a_mask_gives_the_noise_that_tones_gives():
    noise = sr.tones(times=TIMES, delays=DELAYS, mask=MASK, seed=3)
    found = sr.beat(times=TIMES, delays=DELAYS, mask=MASK, seed=3, **RADAR)
    assert_same([found.freqs, found.amps, found.phases], [noise.freqs, noise.amps, noise.phases])
    delay = DELAYS[:, None, None]
    turns = delay * (RADAR["carrier"] + RADAR["slope"] * (TIMES - TIMES[:, :1] - delay / 2))
    wanted = np.exp(1j * (2 * np.pi * turns + noise.signal)).sum(0)
    bound = len(DELAYS) * (8e-8 * noise.amps.sum() + 1e-9)
    np.testing.assert_allclose(found.beat, wanted, rtol=0, atol=bound, strict=True)


def test_takes_gains_in_any_form(tmp_path):
    def beat(gains):
        return sr.beat(times=TIMES, delays=DELAYS, gains=gains, **RADAR).beat

    np.save(tmp_path / "swapped.npy", GAINS.astype(">c8"))
    forms = [GAINS.tolist(), GAINS.astype("c8"), GAINS.repeat(2)[::2], tmp_path / "swapped.npy"]
    assert_same(map(beat, forms), [beat(GAINS)] * len(forms))
    assert_same([beat(2), beat(2j), beat(None)], [beat([2] * 3), beat([2j] * 3), beat(np.ones(3))])
    with pytest.raises(ValueError, match="delays holds complex numbers"):
        sr.beat(times=TIMES, delays=GAINS, **RADAR)


def test_one_chirp_prints_as_real_and_imaginary_parts(tmp_path):
    np.save(tmp_path / "t.npy", TIMES[0])
    options = ["--delays", 4e-7, "--carrier", RADAR["carrier"], "--slope", RADAR["slope"]]
    words = command("beat", "--times", tmp_path / "t.npy", *options, "--quiet")
    table = np.genfromtxt(io.BytesIO(subprocess.check_output(words)), names=True)
    wanted = sr.beat(times=TIMES[0], delays=4e-7, **RADAR).beat
    assert_same([table["beat_real"] + 1j * table["beat_imag"]], [wanted])
