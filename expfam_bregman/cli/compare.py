"""The ``compare`` command."""

from typing import Annotated

import typer
lazy import pandas as pd

import expfam_bregman as eb
from expfam_bregman.cli import output, specs
from expfam_bregman.cli.mixtures import Roles
from expfam_bregman.cli.options import AsJson, Jobs, Seed, Weights
from expfam_bregman.cli.source import Source


def compare(
    source: Source,
    *,
    families: Annotated[
        list[str] | None,
        typer.Option(
            "--family",
            "-f",
            metavar="[A,B=]NAME",
            show_default="gaussian",
            help="A noise model to compare. Repeat it. With columns, it is part of every model.",
        ),
    ] = None,
    components: Annotated[
        list[str] | None,
        typer.Option(
            "--components",
            "-k",
            metavar="1-3,5",
            show_default="1-3",
            help="The numbers of components to compare.",
        ),
    ] = None,
    weights: Weights = None,
    roles: Roles,
    sampler: Annotated[str, typer.Option(metavar="NAME", help="auto, gibbs or nuts.")] = "auto",
    draws: Annotated[int, typer.Option(min=8, help="Draws to keep in each chain.")] = 1000,
    chains: Annotated[int, typer.Option(min=1, help="Number of chains.")] = 4,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Rank mixtures by Bayesian leave-one-out cross-validation, beside their BIC."""
    counts = specs.counts_from(components or ["1-3"])
    table = source.read(weights, *roles.columns)
    rivals = [spec for spec in families or [] if "=" not in spec.partition(":")[0]]
    shared = [spec for spec in families or [] if spec not in rivals]
    noises = {spec: specs.family_for([spec, *shared], table) for spec in rivals}
    if not noises:
        noise = specs.family_for(shared, table)
        noises = {noise.name: noise}
    table = table.coded_for(*noises.values())
    with table.locating():
        arguments = roles.arguments(table, weights)
        models = {
            f"{label} k={k}": eb.Mixture(k, noise, random_state=seed, n_jobs=jobs).fit(**arguments)
            for label, noise in noises.items()
            for k in counts
        }
        arguments |= {"sampler": sampler, "draws": draws, "chains": chains}
        result = eb.bayes.compare(models, **arguments, random_state=seed, n_jobs=jobs)
    if not as_json:
        print_comparison(result)
        return
    rows = result.astype(object).where(result.notna(), None).reset_index()
    rows["priors"] = [result.attrs["priors"][name].splitlines() for name in result.index]
    best = result.index[0] if result["converged"].iloc[0] else None
    output.print_json({"best": best, "models": rows})


def print_comparison(result: pd.DataFrame) -> None:
    """The table of ``bayes.compare`` within the width of a terminal, and what it says."""

    def text(name: str, digits: int) -> pd.Series:
        cells = result[name].map(lambda x: f"{x:z.{digits}f}")
        return cells.str.rjust(cells.str.len().max())

    ranked = result["converged"]
    shown = {
        "rank": result["rank"].astype(str).where(ranked, "-"),
        "model": result.index.astype(str),
        "log-lik": text("log_likelihood", 1),
        "BIC": text("bic", 1),
        "LOO": text("elpd_loo", 1) + " ± " + text("se", 1),
        "difference": (text("elpd_diff", 1) + " ± " + text("se_diff", 1)).where(ranked, ""),
        "Pareto k": text("pareto_k", 2),
        "R-hat": text("r_hat", 3),
        "ESS": text("ess", 0),
        "chains": ranked.map({True: "ok", False: "FAILED"}),
    }
    output.print_table(pd.DataFrame(shown, result.index))
    if ranked.sum() < 2:
        return
    first, *others = result[ranked].itertuples()
    # Below a difference of about 4, its standard error is itself unreliable.
    close = [str(row.Index) for row in others if -row.elpd_diff < max(4, 2 * row.se_diff)]
    verdict = f"but not clearly better than {' or '.join(close)}"
    verdict = verdict if close else "by more than two standard errors"
    output.say(f"\nBy LOO the best model is {first.Index}, {verdict}.")
