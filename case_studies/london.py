"""London death notices: one Poisson or two, and what do the data say about the two?"""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import expfam_bregman as eb
from expfam_bregman import bayes, plots
from expfam_bregman.datasets import london_deaths

FAMILIES = {
    "one Poisson": (1, "poisson"),
    "two Poissons": (2, "poisson"),
    "negative binomial": (1, "negative_binomial"),
}


def main(output: Path, quick: bool = False) -> None:
    deaths, seeded = london_deaths(), {"random_state": 0, "verbose": False}
    # The negative binomial needs NUTS, whose compilation would be most of a quick run.
    models = {
        name: eb.Mixture(k, family, random_state=0).fit(deaths, sample_weight="days")
        for name, (k, family) in list(FAMILIES.items())[: 2 if quick else None]
    }
    trees = {name: bayes.sample(m, deaths, **seeded) for name, m in models.items()}
    comparison = bayes.compare(models, deaths, posteriors=trees)
    shown = ["log_likelihood", "bic", "elpd_loo", "elpd_diff", "se_diff", "pareto_k", "r_hat"]
    print(comparison[[*shown, "converged"]].round(3).to_string())

    figure = Figure(figsize=(9, 5.6), layout="constrained")
    top, bottom = figure.subplots(2, 2, height_ratios=[3, 2])
    for ax, name in zip(top, models, strict=False):
        check = bayes.predictive_check(models[name], deaths, trees[name], 1000, random_state=0)
        plots.posterior_predictive(check, ax=ax)
        ax.set(
            title=name[0].upper() + name[1:],
            xlabel="notices in a day",
            ylabel="days",
            ylim=(0, 340),
        )
        print(f"\n{name}\n{check.table.loc['notices'].round(3).to_string()}")

    mixture, tree = models["two Poissons"], trees["two Poissons"]
    table = bayes.side_by_side(mixture, tree)
    plots.posterior_intervals(table, ax=bottom)
    print(f"\nPriors\n{tree.attrs['priors']}\n\n{table.drop(columns='note').round(2).to_string()}")

    weights = {}
    for a in 1, 2, 4:
        priors = {"weights": bayes.Prior("Dirichlet", a=a)}
        other = bayes.side_by_side(mixture, bayes.sample(mixture, deaths, priors=priors, **seeded))
        weights[f"Dirichlet({a})"] = other.loc[0, ["median", "lower", "upper", "note"]]
    print(f"\nThe first weight, by its prior\n{pd.DataFrame(weights).T.infer_objects().round(2)}")
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "london.png", dpi=110)


if __name__ == "__main__":
    main(Path(__file__).parent / "figures")
