"""The ``select`` command."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import expfam_bregman as eb
from expfam_bregman.cli import mixtures, output, specs
from expfam_bregman.cli.mixtures import Roles
from expfam_bregman.cli.options import (
    FIGURE_SUFFIXES,
    AsJson,
    Jobs,
    Output,
    Plot,
    Save,
    Seed,
    Starts,
    Weights,
    destination,
)
from expfam_bregman.cli.scale import Scale
from expfam_bregman.cli.source import Source


def select(
    source: Source,
    *,
    families: Annotated[
        list[str] | None,
        typer.Option(
            "--family",
            "--families",
            "-f",
            metavar="NAME,NAME",
            show_default="all that the values allow",
            help="The noise models to try.",
        ),
    ] = None,
    components: Annotated[
        str,
        typer.Option("--components", "-k", metavar="1-3,5", help="The numbers of components."),
    ] = "1-6",
    criterion: Annotated[
        str, typer.Option(metavar="NAME", help="bic, aic, icl or held_out.")
    ] = "bic",
    folds: Annotated[
        int | None, typer.Option("--cv", min=2, help="Add held-out likelihoods from so many folds.")
    ] = None,
    weights: Weights = None,
    roles: Roles,
    starts: Starts = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    scale: Scale,
    rows: Output = None,
    save: Save = None,
    plot: Plot = None,
    curves: Annotated[
        Path | None,
        typer.Option(
            "--plot-search",
            callback=destination(*FIGURE_SUFFIXES),
            help="Draw the criterion against the number of components.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose the noise model for each column, and the number of components."""
    counts = specs.counts_from([components])
    noises = specs.families_from(families) if families else None
    table = scale.read(source, weights, *roles.columns)
    with table.locating():
        if not as_json:  # The report ends with the same remarks.
            warnings.simplefilter("ignore", eb.SelectionWarning)
        arguments = roles.arguments(table, weights)
        with scale.applied(arguments) as scaled:
            selection = eb.select(
                **scaled,
                families=noises,
                columns=list(table.frame) if source.columns else None,
                n_components=counts,
                criterion=criterion.lower().replace("-", "_"),
                cv=folds,
                n_init=starts or "auto",
                random_state=seed,
                n_jobs=jobs,
            )
        mixtures.write_files(selection.best, table, arguments, save, rows, plot)
    if curves:
        output.save_figure(eb.plots.selection(selection), curves)
    if as_json:
        search = {
            name: getattr(selection, name) for name in ("criterion", "at_edge", "notes", "table")
        }
        output.print_json(mixtures.describe(selection.best, arguments) | search)
        return
    output.say(f"{output.for_the_command_line(str(selection))}\n")
    mixtures.print_mixture(selection.best, arguments)
