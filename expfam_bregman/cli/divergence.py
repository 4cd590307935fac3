"""The ``divergence`` command."""

from typing import Annotated, Any

import typer

import expfam_bregman as eb
from expfam_bregman.cli import specs
from expfam_bregman.cli.options import AsJson, Plot
from expfam_bregman.cli.output import print_facts, print_json, save_figure
lazy from expfam_bregman.families.registry import FAMILIES


def divergence(
    name: Annotated[
        str | None,
        typer.Argument(help="A family or a divergence, such as poisson, binomial:12 or beta:0.5."),
    ] = None,
    at: Annotated[
        tuple[float, float] | None,
        typer.Option("--at", metavar="X MEAN", help="Also give the divergence of X from MEAN."),
    ] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Print a noise model's cumulant, its conjugate and its divergence. With no name, list all."""
    if name is None:
        if at or plot:
            raise ValueError("Name a family or a divergence, as in: divergence poisson.")
        facts = {family: eb.divergence(family).formula for family in FAMILIES}
        (print_json if as_json else print_facts)(facts)
        return
    family = specs.family_from(name) if specs.parse(name)[0] in FAMILIES else None
    found = specs.divergence_from(name)
    result = derivation(family, found)
    if at:
        result["value"] = float(found(*at))
    if plot:
        save_figure(eb.plots.divergence(found), plot)
    if as_json:
        print_json(result)
    else:
        print_derivation(result, at)


def derivation(family: Any, found: Any) -> dict[str, Any]:
    """The formulas that lead from a family, if there is one, to the divergence."""
    generator = found.generator
    cumulant = family.cumulant_function if family else generator.conjugate
    return {
        "family": family.name if family else None,
        "cumulant": cumulant.formula("θ"),
        "natural_domain": str(cumulant.domain),
        "conjugate": generator.formula("μ"),
        "mean_domain": str(generator.domain),
        "divergence": found.name,
        "formula": found.formula,
    }


def print_derivation(result: dict[str, Any], at: tuple[float, float] | None = None) -> None:
    facts = {"Noise model": result["family"]} if result["family"] else {}
    facts |= {
        "Cumulant": f"ψ(θ) = {result['cumulant']},  θ in {result['natural_domain']}",
        "Conjugate": f"φ(μ) = {result['conjugate']},  μ in {result['mean_domain']}",
        "Divergence": f"D(x, μ) = {result['formula']}  ({result['divergence']})",
    }
    if at:
        facts["Value"] = f"D({at[0]:.12g}, {at[1]:.12g}) = {result['value']:.12g}"
    print_facts(facts)
