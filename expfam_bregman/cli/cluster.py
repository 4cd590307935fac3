"""The ``cluster`` command."""

from typing import Annotated

import typer

import expfam_bregman as eb
from expfam_bregman.cli import output, specs
from expfam_bregman.cli.options import AsJson, Jobs, Output, Save, Seed, Starts, Weights
from expfam_bregman.cli.source import Source


def cluster(
    source: Source,
    n_clusters: Annotated[
        int, typer.Option("--clusters", "-k", min=1, help="Number of clusters.")
    ] = 2,
    divergence: Annotated[
        str,
        typer.Option(
            "--divergence",
            "--family",
            "-d",
            metavar="NAME",
            help="A divergence or a family, such as kl, poisson or beta:0.5.",
        ),
    ] = "squared",
    weights: Weights = None,
    starts: Starts = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    rows: Output = None,
    save: Save = None,
    as_json: AsJson = False,
) -> None:
    """Cluster the rows by k-means under any Bregman divergence."""
    import pandas as pd

    model = eb.BregmanKMeans(
        n_clusters,
        specs.divergence_from(divergence),
        n_init=starts or "auto",
        random_state=seed,
        n_jobs=jobs,
    )
    table = source.read(weights, numeric=True)
    with table.locating():
        model.fit(table.frame, sample_weight=table.extra(weights))
    if save:
        eb.save(model, save)
    if rows:
        output.write_table(table.beside_keys({"cluster": model.labels_}), rows)
    if as_json:
        output.print_json(
            {
                "divergence": model.divergence_.name,
                "n_clusters": n_clusters,
                "columns": list(table.frame),
                "n_rows": len(table.frame),
                "inertia": model.inertia_,
                "sizes": model.cluster_weights_,
                "centers": model.cluster_centers_,
                "labels": model.labels_,
                "converged": model.converged_,
            }
        )
        return
    output.print_facts(
        {
            "Divergence": f"{model.divergence_.formula}  ({model.divergence_.name})",
            "Rows": len(table.frame),
            "Inertia": f"{model.inertia_:.10g}",
            "Starts": f"{model.n_best_} of {model.n_starts_} reached this partition",
        }
    )
    sizes = pd.DataFrame({"cluster": range(n_clusters), "size": model.cluster_weights_})
    centers = pd.DataFrame(model.cluster_centers_, columns=table.frame.columns)
    output.say()
    output.print_table(pd.concat([sizes, centers], axis=1))
