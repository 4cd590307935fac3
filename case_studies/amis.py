"""AM-IS against EM, the five generators on one sample, and real speech under Itakura-Saito.

Run ``python -m case_studies.amis [speech.wav]``.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import signal, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import expfam_bregman as eb

GENERATORS = ["kl", "squared", "itakura_saito", "bernoulli", "bose_einstein"]
RECORDINGS = Path("/usr/share/pocketsphinx/test/data/librivox")


def two_bumps(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    left = rng.random(n) < 0.35
    return np.where(left, rng.normal(-1.5, 0.6, n), rng.normal(1.5, 1, n))[:, None], left


def against_em(ax, X: np.ndarray, quick: bool) -> None:
    def features(y, z):
        return np.hstack([(z == k)[:, None] * y ** [0, 1, 2] for k in range(2)])

    weights, means = np.array([0.6, 0.4]), np.array([[3.0], [2.0]])
    init = {"weights": weights, "means": means, "covariances": np.ones((2, 1, 1))}
    start = np.c_[np.log(weights) + stats.norm.logpdf(means[:, 0]), means, [-0.5, -0.5]].ravel()
    steps, ours, theirs = range(1, 4 if quick else 31), [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Each run is cut short on purpose.
        for t in steps:
            fit = eb.amis_continuous(features, X, q0=lambda y, z: 1, start=start, tol=0, max_iter=t)
            mass = fit.q * fit.weights_y[:, None]
            ours.append(np.sort(fit.y[:, 0] @ mass / mass.sum(axis=0)))
            em = eb.Mixture(2, init=init, accelerate=False, tol=0, max_iter=t).fit(X)
            theirs.append(np.sort(em.means_[:, 0]))
    gap = np.abs(np.subtract(ours, theirs)).max()
    print(f"Over {len(steps)} iterations the means of AM-IS and EM differ by at most {gap:.0e}.")
    ax.plot(steps, theirs, color="0.6", label=["EM", None])
    ax.plot(steps, ours, "o", color="C0", markersize=3, label=["AM-IS", None])
    ax.set(title="Under KL, AM-IS is EM", xlabel="iteration", ylabel="class mean")


def five_generators(ax, X: np.ndarray, quick: bool) -> None:
    (unseen, left), y = two_bumps(5000, seed=1), np.linspace(-4.5, 5.5, 400)
    ax.hist(X[:, 0], bins=40, density=True, color="0.88")
    print("divergence      held-out log-density  adjusted Rand index  weight of the left class")
    for name in GENERATORS:
        model = eb.LatentBregman(
            2, name, bounds={0: (-5, 6)}, n_init=1 if quick else 10, random_state=0
        ).fit(X)
        agreement = adjusted_rand_score(left, model.predict(unseen))
        print(f"{name:<16}{model.score(unseen):20.3f}{agreement:21.2f}{model.weights_[1]:26.2f}")
        ax.plot(y, model.density(y[:, None]), label=name, linewidth=1.2)
    ax.set(title="One sample, five divergences", xlabel="y", ylabel="density")


def sound(wav: Path | None) -> tuple[str, np.ndarray, int]:
    """The named recording, or Debian's, or else two synthetic vowels and a hiss."""
    wav = wav or min(RECORDINGS.glob("*.wav"), default=None)
    if wav:
        return "recorded", *eb.read_wav(wav)
    rng, pieces = np.random.default_rng(0), []
    for formants in [(700, 1200), (300, 2300), (4500, 6000)] * 4:
        poles = 0.97 * np.exp(2j * np.pi * np.r_[formants, np.negative(formants)] / 16000)
        pieces.append(signal.lfilter([1], np.poly(poles).real, rng.normal(size=3200)))
    return "synthetic", np.concatenate(pieces), 16000


def speech(left, right, wav: Path | None, quick: bool) -> None:
    kind, samples, rate = sound(wav)
    hertz, spectra = eb.power_spectra(samples[: rate * (2 if quick else 8)], rate)
    classes = eb.AllPoleMixture(4, n_init=1 if quick else 10, random_state=0).fit(spectra)
    labels, level = classes.labels_, 10 * np.log10(spectra.mean(axis=1))
    stay, chance = np.mean(np.diff(labels) == 0), np.sum(classes.weights_**2)
    print(f"{len(spectra)} frames of {kind} speech: {stay:.0%} keep the class of the frame before,")
    print(f"against {chance:.0%} by chance.")
    for k in np.unique(labels):
        print(
            f"  class {k}: {classes.weights_[k]:.0%} of frames, peak at "
            f"{hertz[classes.spectra_[k].argmax()]:.0f} Hz, {np.median(level[labels == k]):.0f} dB"
        )
    seconds = 0.01 * np.arange(len(spectra))
    left.pcolormesh(seconds, hertz / 1e3, np.log(spectra.T), cmap="Greys", rasterized=True)
    top = np.full(len(labels), hertz[-1] / 970)
    left.scatter(seconds, top, c=[f"C{k}" for k in labels], marker="|")
    left.set(title=f"Classes of frames, {kind} speech", xlabel="seconds", ylabel="kHz")

    common = np.flatnonzero(labels == 0)
    loudest = common[np.argsort(-level[common])][: 1 if quick else 40 : 2]
    losses = []
    for frame in spectra[loudest[::-1]]:
        sources = eb.split_spectrum(frame, 2, 6, n_init=1 if quick else 6, tol=1e-4, random_state=0)
        fits = sources.spectra.sum(axis=0), eb.split_spectrum(frame, 1, 12, n_init=1).spectra[0]
        losses.append([eb.divergence("itakura_saito")(frame, fit) / len(frame) for fit in fits])
    split, single = np.median(losses, axis=0)
    print(f"Median Itakura-Saito divergence for each bin, over {len(losses)} loud frames:")
    print(f"{split:.2f} for two sources of order 6, {single:.2f} for one filter of order 12.")
    right.plot(hertz / 1e3, 10 * np.log10(frame), color="0.75", linewidth=0.8, label="frame")
    right.plot(hertz / 1e3, 10 * np.log10(sources.spectra.T), label=["source 1", "source 2"])
    right.set(title="One frame as two all-pole sources", xlabel="kHz", ylabel="dB")


def main(output: Path, quick: bool = False, wav: Path | None = None) -> None:
    figure = Figure(figsize=(11, 7), layout="constrained")
    axes, X = figure.subplots(2, 2).ravel(), two_bumps(1000, seed=0)[0]
    against_em(axes[0], X, quick)
    five_generators(axes[1], X, quick)
    speech(axes[2], axes[3], wav, quick)
    for ax in axes[[0, 1, 3]]:
        ax.legend(frameon=False)
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "amis.png", dpi=100)


if __name__ == "__main__":
    main(Path(__file__).with_name("figures"), wav=Path(sys.argv[1]) if sys.argv[1:] else None)
