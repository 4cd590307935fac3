from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from scipy.io import wavfile
from sklearn.metrics import adjusted_rand_score

import expfam_bregman as eb

FILTERS = np.array([[1, -1.5, 0.9], [1, 0.5, 0.85]])
SHAPES = np.array([abs(signal.freqz(1, a, 129, include_nyquist=True)[1]) ** 2 for a in FILTERS])
CARDS = Path("/usr/share/pocketsphinx/test/data/cards/002.wav")


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_two_resonances_are_recovered(unit):
    spectrum = unit * np.array([1, 3]) @ SHAPES
    sources = eb.split_spectrum(spectrum, n_init=2, random_state=0)
    assert_allclose(sources.filters, FILTERS, atol=1e-3)
    assert_allclose(sources.gains / unit, [1, 3], rtol=1e-2)
    assert_allclose(sources.parts.sum(axis=0), spectrum)


def test_one_source_is_the_forward_projection_of_the_generic_model():
    spectrum, omega = SHAPES.sum(axis=0), np.linspace(0, np.pi, 129)
    features, weights = np.cos(np.outer(omega, range(4)))[:, None], np.r_[1, [2] * 127, 1]
    generic = eb.amis(features, spectrum, "itakura_saito", weights_y=weights)
    assert_allclose(eb.split_spectrum(spectrum, 1, 3).spectra, generic.q.T, rtol=1e-3)


def test_a_pure_tone_gives_finite_sources():
    spectrum = np.where(np.arange(65) == 9, 1, 1e-9)
    sources = eb.split_spectrum(spectrum, 2, 4, n_init=1, tol=1e-3)
    assert np.isfinite(sources.spectra).all()
    assert sources.spectra.sum(axis=0).argmax() == 9


def test_frames_are_classified_whatever_their_loudness(tmp_path):
    rng = np.random.default_rng(0)
    truth = np.arange(2100) % 3 // 2
    frames = SHAPES[truth] * rng.exponential(size=(2100, 129)) * 10 ** rng.uniform(-4, 4, (2100, 1))
    model = eb.AllPoleMixture(2, order=2, n_init=2, random_state=0).fit(frames)
    assert_array_equal(model.labels_, truth)
    assert_allclose(model.filters_, FILTERS, atol=0.02)
    assert_allclose(model.score(frames), -model.objective_)
    eb.save(model, tmp_path / "model.json")
    assert_array_equal(eb.load(tmp_path / "model.json").predict(frames), truth)


def test_a_stereo_file_with_digital_silence(tmp_path):
    noise = np.random.default_rng(0).normal(size=4000)
    sound = np.concatenate([np.zeros(1000), *(signal.lfilter([500], a, noise) for a in FILTERS)])
    wavfile.write(tmp_path / "sound.wav", 8000, np.c_[sound, sound].astype(np.int16))
    hertz, spectra = eb.power_spectra(*eb.read_wav(tmp_path / "sound.wav"))
    assert (hertz[-1], spectra.min() > 0) == (4000, True)
    labels = eb.AllPoleMixture(3, order=4, random_state=0).fit_predict(spectra)
    assert adjusted_rand_score(np.repeat([0, 1], 40), np.r_[labels[15:55], labels[65:105]]) == 1


@pytest.mark.skipif(not CARDS.exists(), reason="needs Debian's pocketsphinx-testdata")
def test_real_speech():
    spectra = eb.power_spectra(*eb.read_wav(CARDS))[1]
    model = eb.AllPoleMixture(3, n_init=2, random_state=0).fit(spectra)
    assert np.mean(np.diff(model.labels_) == 0) > 0.8  # Sounds last for many frames.
    sources = eb.split_spectrum(spectra[spectra.sum(axis=1).argmax()], n_init=2, random_state=0)
    assert np.diff(sources.history).max() <= 1e-9
    assert all(abs(np.roots(a)).max() < 1 for a in sources.filters)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.split_spectrum([1, 2, 0, 1, 1]), "entry 2 is 0.*floor"),
        (lambda: eb.split_spectrum([1, 2, 1], order=2), "at least 4 frequency bins"),
        (lambda: eb.AllPoleMixture().fit(SHAPES * [[1], [0]]), "row 1, column 0 is 0"),
        (lambda: eb.AllPoleMixture(3).fit(SHAPES), "2 distinct rows"),
        (lambda: eb.power_spectra(np.zeros(1000), 8000), "silent"),
        (lambda: eb.power_spectra(np.arange(10), 8000), "over 256 samples"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
