"""The ``cluster`` command."""

from typing import Annotated

import typer
lazy import pandas as pd

import expfam_bregman as eb
from expfam_bregman.cli import output, specs
from expfam_bregman.cli.mixtures import Roles
from expfam_bregman.cli.options import (
    AsJson,
    DivergenceName,
    Jobs,
    Output,
    Plot,
    Save,
    Seed,
    Starts,
    Weights,
)
from expfam_bregman.cli.scale import Scale
from expfam_bregman.cli.source import Source


def cluster(
    source: Source,
    *,
    n_clusters: Annotated[
        int, typer.Option("--clusters", "-k", min=1, help="Number of clusters.")
    ] = 2,
    divergence: DivergenceName = "squared",
    weights: Weights = None,
    starts: Starts = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    scale: Scale,
    rows: Output = None,
    save: Save = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Cluster the rows by k-means under any Bregman divergence."""
    model = eb.BregmanKMeans(
        n_clusters,
        specs.divergence_from(divergence),
        n_init=starts or "auto",
        random_state=seed,
        n_jobs=jobs,
    )
    table = scale.read(source, weights, numeric=True)
    if plot and table.frame.shape[1] < 2:
        raise ValueError("--plot draws clusters in two columns, and the table has one.")
    arguments = Roles().arguments(table, weights)
    with table.locating(), scale.applied(arguments) as scaled:
        model.fit(**scaled)
    if save:
        eb.save(model, save)
    if rows:
        table.write(lambda piece: {"cluster": model.predict(piece.frame)}, rows)
    if plot:
        output.save_figure(eb.plots.cells(model, **arguments), plot)
    n_rows = len(table.lines)
    if as_json:
        output.print_json(
            {
                "divergence": model.divergence_.name,
                "n_clusters": n_clusters,
                "columns": list(table.frame),
                "n_rows": n_rows,
                "inertia": model.inertia_,
                "sizes": model.cluster_weights_,
                "centers": model.cluster_centers_,
                "labels": model.predict(table.frame) if table.frame.shape[0] == n_rows else None,
                "converged": model.converged_,
            }
        )
        return
    output.print_facts(
        {
            "Divergence": output.described(model.divergence_),
            "Rows": n_rows,
            "Inertia": f"{model.inertia_:.10g}",
            "Starts": f"{model.n_best_} of {model.n_starts_} reached this partition",
        }
    )
    sizes = pd.DataFrame({"cluster": range(n_clusters), "size": model.cluster_weights_})
    centers = pd.DataFrame(model.cluster_centers_, columns=table.frame.columns)
    output.say()
    output.print_table(pd.concat([sizes, centers], axis=1))
