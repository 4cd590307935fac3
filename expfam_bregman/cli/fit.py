"""The ``fit`` command."""

from typing import Annotated

import typer

import expfam_bregman as eb
from expfam_bregman.cli import mixtures, output, specs
from expfam_bregman.cli.mixtures import Roles
from expfam_bregman.cli.options import AsJson, Jobs, Output, Plot, Save, Seed, Starts, Weights
from expfam_bregman.cli.scale import Scale
from expfam_bregman.cli.source import Source


def fit(
    source: Source,
    *,
    family: Annotated[
        list[str] | None,
        typer.Option(
            "--family",
            "-f",
            metavar="[A,B=]NAME",
            show_default="gaussian",
            help="The noise model, such as poisson or gaussian:diag. Repeat it for mixed columns.",
        ),
    ] = None,
    n_components: Annotated[
        int, typer.Option("--components", "-k", min=1, help="Number of components.")
    ] = 2,
    weights: Weights = None,
    roles: Roles,
    starts: Starts = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    scale: Scale,
    rows: Output = None,
    save: Save = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Fit a mixture of a noise model that you name."""
    table = scale.read(source, weights, *roles.columns)
    noise = specs.family_for(family or [], table)
    table = table.coded_for(noise)
    model = eb.Mixture(
        n_components,
        noise,
        n_init=starts or "auto",
        random_state=seed,
        n_jobs=jobs,
    )
    with table.locating():
        arguments = roles.arguments(table, weights)
        with scale.applied(arguments) as scaled:
            model.fit(**scaled)
        mixtures.write_files(model, table, arguments, save, rows, plot)
    if as_json:
        output.print_json(mixtures.describe(model, arguments))
    else:
        mixtures.print_mixture(model, arguments)
    if not family and "gaussian" in (part.family.name for part in model.model_.parts):
        output.tell("note", "Assumed Gaussian noise. Name a --family, or let select choose one.")
