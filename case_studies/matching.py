"""Does the divergence that matches the noise cluster best? After Banerjee et al. (2005)."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import normalized_mutual_info_score

import expfam_bregman as eb

MEANS = np.array([[10.0], [20.0], [40.0]])
FAMILIES = {
    "Gaussian": eb.Gaussian(variance=25.0),
    "Poisson": eb.Poisson(),
    "binomial": eb.Binomial(100),
}
METHODS = ("hard clustering", "soft clustering")


def one_repetition(rng: np.random.Generator, n_rows: int = 100) -> np.ndarray:
    """Normalised mutual information with the true groups, indexed by method, data and model."""
    truth = rng.integers(3, size=n_rows)
    means = MEANS[truth]
    tables = rng.normal(means, 5), rng.poisson(means), rng.binomial(100, means / 100)
    scores = np.empty((2, 3, 3))
    for i, X in enumerate(tables):
        for j, (name, family) in enumerate(FAMILIES.items()):
            rows = X if name == "Gaussian" else np.maximum(X.round(), 0)
            # Starting at the truth compares the divergences, and leaves the search out of it.
            models = eb.BregmanKMeans(3, family, init=MEANS), eb.Mixture(3, family, init=MEANS)
            scores[:, i, j] = [
                normalized_mutual_info_score(truth, m.fit(rows).labels_, average_method="geometric")
                for m in models
            ]
    return scores


def main(output: Path, quick: bool = False) -> None:
    rng = np.random.default_rng(0)
    scores = np.array([one_repetition(rng) for _ in range(5 if quick else 600)])
    # Every model sees the same tables, so differences are paired and far less noisy than scores.
    leads = np.einsum("rmii->rmi", scores)[..., None] - scores
    lead, error = leads.mean(axis=0), leads.std(axis=0, ddof=1) / len(scores) ** 0.5
    names = list(FAMILIES)

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    pairs = [(i, j) for i in range(3) for j in range(3) if i != j]
    for m, (method, ax) in enumerate(zip(METHODS, axes, strict=True)):
        print(f"\n{method}, mean of {len(scores)} repetitions")
        print(f"{'data, model':<12}" + "".join(f"{name:>10}" for name in names) + "   lead ± s.e.")
        for i, name in enumerate(names):
            rival = min((j for j in range(3) if j != i), key=lambda j: lead[m, i, j])
            cells = "".join(f"{score:10.3f}" for score in scores[:, m, i].mean(axis=0))
            print(f"{name:<12}{cells}   {lead[m, i, rival]:+.4f} ± {error[m, i, rival]:.4f}")
        at = (m, *np.transpose(pairs))
        labels = [f"{names[i]} data, over {names[j]}" for i, j in pairs]
        ax.errorbar(lead[at], labels, xerr=1.96 * error[at], fmt="o", capsize=3)
        ax.axvline(0, color="0.6", linewidth=1)
        ax.set(title=method.capitalize(), xlabel="Lead of the matching model in NMI, 95% interval")
    axes[0].invert_yaxis()
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "matching.png", dpi=110)

    runs = leads[: len(leads) // 10 * 10].reshape(-1, 10, 2, 3, 3).mean(axis=1)
    if len(runs):
        hard, soft = (runs >= 0).all(axis=(2, 3)).mean(axis=0)
        print(f"\nRuns of 10 in which it wins all three rows: hard {hard:.0%}, soft {soft:.0%}")


if __name__ == "__main__":
    main(Path(__file__).parent / "figures")
