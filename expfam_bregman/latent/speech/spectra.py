"""From a recording to the power spectra of its frames."""

import os

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
lazy from scipy.io import wavfile

from expfam_bregman._types import Array
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.interval import POSITIVE, REALS, UNIT
from expfam_bregman.engine import checks


def read_wav(path: str | os.PathLike[str]) -> tuple[Array, int]:
    """The samples of a WAV file, averaged over its channels, and their rate in hertz."""
    rate, samples = wavfile.read(path)
    return (samples.mean(axis=1) if samples.ndim == 2 else samples.astype(float)), rate


def power_spectra(
    signal: ArrayLike,
    rate: float,
    *,
    frame: float = 0.032,
    hop: float = 0.01,
    preemphasis: float = 0.97,
    floor: float = 1e-6,
) -> tuple[Array, Array]:
    """Frequencies in hertz, and the power spectra of Hann-windowed frames, (n_frames, n_bins).

    ``frame`` and ``hop`` are in seconds. The signal passes through 1 − ``preemphasis``·z⁻¹ first.
    ``floor`` times the mean power is added, since Itakura-Saito is infinite for digital silence.

    >>> hertz, spectra = power_spectra(np.sin(np.arange(8000) * np.pi / 4), 8000)
    >>> float(hertz[spectra[0].argmax()]), spectra.shape
    (1000.0, (97, 129))
    """
    samples, rate = np.asarray(signal, dtype=float), checks.check_number(rate, "rate", POSITIVE)
    width = 2 * max(2, round(rate * checks.check_number(frame, "frame", POSITIVE) / 2))
    step = max(1, round(rate * checks.check_number(hop, "hop", POSITIVE)))
    if samples.ndim != 1 or len(samples) <= width:
        raise ValueError(
            f"signal must be one channel of over {width} samples, got shape {samples.shape}."
        )
    require_within(samples, REALS, "signal")
    if np.ptp(samples) == 0:
        raise ValueError("The signal is silent throughout.")
    samples = samples - samples.mean()
    samples = samples[1:] - checks.check_number(preemphasis, "preemphasis", UNIT) * samples[:-1]
    frames, window = sliding_window_view(samples, width)[::step], np.hanning(width + 1)[:-1]
    spectra = np.empty((len(frames), width // 2 + 1))
    for first in range(0, len(frames), 1024):
        block = slice(first, first + 1024)
        spectra[block] = np.abs(np.fft.rfft(frames[block] * window)) ** 2 / (window @ window)
    spectra += checks.check_number(floor, "floor") * spectra.mean()
    return np.fft.rfftfreq(width, 1 / rate), spectra
