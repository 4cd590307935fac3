"""The ``latent`` command."""

from typing import Annotated

import typer

import expfam_bregman as eb
from expfam_bregman.cli import mixtures, output, specs
from expfam_bregman.cli.options import AsJson, Jobs, Output, Save, Seed, Starts, Weights
from expfam_bregman.cli.source import Source


def latent(
    source: Source,
    n_components: Annotated[
        int, typer.Option("--components", "--classes", "-k", min=1, help="Number of classes.")
    ] = 2,
    divergence: Annotated[
        str,
        typer.Option(
            "--divergence",
            "-d",
            metavar="NAME",
            help="kl, squared, itakura_saito, bernoulli, bose_einstein, or one such as beta:0.5.",
        ),
    ] = "kl",
    features: Annotated[
        str, typer.Option(metavar="NAME", help="auto, indicators, polynomial or cosine.")
    ] = "auto",
    degree: Annotated[int | None, typer.Option(min=1, help="Features for each column.")] = None,
    continuous: Annotated[
        bool, typer.Option("--continuous", help="Take small whole numbers as continuous too.")
    ] = False,
    smoothing: Annotated[
        float | None, typer.Option(help="The share of the weight to spread evenly.")
    ] = None,
    bandwidth: Annotated[
        float | None, typer.Option(help="Outside kl, the kernel's width in standard deviations.")
    ] = None,
    select: Annotated[
        str, typer.Option(metavar="RULE", help="Rank the starts by fit, or by the paper's lmb.")
    ] = "fit",
    weights: Weights = None,
    starts: Starts = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    rows: Output = None,
    save: Save = None,
    as_json: AsJson = False,
) -> None:
    """Find latent classes by AM-IS, under any separable Bregman divergence."""
    name, options = specs.parse(divergence)
    model = eb.LatentBregman(
        n_components,
        specs.divergence_from(divergence) if options else name,
        features,
        degree=degree,
        discrete=False if continuous else "auto",
        smoothing=smoothing,
        bandwidth=bandwidth,
        select=select,
        random_state=seed,
        n_jobs=jobs,
    )
    if starts:
        model.set_params(n_init=starts)
    table = source.read(weights)
    with table.locating():
        model.fit(table.frame, sample_weight=table.extra(weights))
    if save:
        eb.save(model, save)
    if rows:
        table.write(lambda piece: mixtures.shares(model.predict_proba(piece.frame), "class"), rows)
    classes = model.summary().reset_index(allow_duplicates=True)
    if as_json:
        output.print_json(
            {
                "divergence": name,
                "n_components": n_components,
                "columns": list(table.frame),
                "n_rows": len(table.frame),
                "objective": model.objective_,
                "divergence_to_q0": model.divergence_to_q0_,
                "log_likelihood": model.log_likelihood_,
                "residual": model.residual_,
                "grid_error": model.grid_error_,
                "weights": model.weights_,
                "profiles": model.summary().iloc[:, 1:],
                "labels": model.labels_,
                "converged": model.converged_,
            }
        )
        return
    output.print_facts(
        {
            "Divergence": name,
            "Rows": len(table.frame),
            "Log-likelihood": model.log_likelihood_,
            "Objective": model.objective_,
            "LMB score, B(q; q0)": model.divergence_to_q0_,
            "Residual": f"{model.residual_:.1e} after {model.n_iter_} iterations",
        }
    )
    output.say()
    output.print_table(classes)
