"""Does a learned metric or kernel find better nearest neighbours?

Run ``python -m case_studies.neighbours``.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import expfam_bregman as eb


def tables() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rings, ring = datasets.make_circles(600, noise=0.1, factor=0.5, random_state=0)
    noise = np.random.default_rng(0).uniform(-1.2, 1.2, size=(600, 4))
    names = ["iris", "wine", "breast_cancer", "digits"]
    real = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}
    return real | {"rings in noise": (np.c_[rings, noise], ring)}


def methods() -> dict[str, list]:
    rbf = [MinMaxScaler(), Nystroem(n_components=64, random_state=0)]
    return {
        "Euclidean": [],
        "standardised": [StandardScaler()],
        "LDA": [LinearDiscriminantAnalysis()],
        "ITML": [eb.ITML(random_state=0)],
        "RBF": rbf,
        "RBF, LogDet": [*rbf, eb.LowRankKernel("logdet", random_state=0)],
        "RBF, von Neumann": [*rbf, eb.LowRankKernel("von_neumann", tol=1e-3, random_state=0)],
    }


def errors(steps: list, X: np.ndarray, y: np.ndarray, repeats: int) -> np.ndarray:
    folds = RepeatedStratifiedKFold(n_splits=2, n_repeats=repeats, random_state=0)
    return 1 - cross_val_score(make_pipeline(*steps, KNeighborsClassifier(4)), X, y, cv=folds)


def main(output: Path, quick: bool = False) -> None:
    data = {"wine": tables()["wine"]} if quick else tables()
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    axes = figure.subplots(1, len(data), sharey=True, squeeze=False)[0]
    print(f"{'4-NN error, %':<16}" + "".join(f"{name:>18}" for name in methods()))
    for ax, (name, (X, y)) in zip(axes, data.items(), strict=True):
        table = 100 * np.array([errors(s, X, y, 1 if quick else 5) for s in methods().values()])
        means, spreads = table.mean(axis=1), table.std(axis=1)
        cells = (
            f"{mean:12.1f} ± {spread:3.1f}" for mean, spread in zip(means, spreads, strict=True)
        )
        print(f"{name:<16}" + "".join(cells))
        colours = ["0.7", "0.7", "0.7", "C0", "0.7", "C0", "C0"]
        ax.barh(list(methods()), means, xerr=spreads, color=colours)
        ax.set(title=name.replace("_", " "), xlabel="4-NN error, %")
    axes[0].invert_yaxis()
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "neighbours.png", dpi=100)


if __name__ == "__main__":
    main(Path(__file__).with_name("figures"))
