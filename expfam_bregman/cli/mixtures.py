"""What the mixture commands share: the columns that qualify each row, and the report of a fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

import expfam_bregman as eb
from expfam_bregman.cli import output
lazy from expfam_bregman.cli.table import Table
lazy from expfam_bregman.convex.cells import first_offender

# A saved model remembers each role's column by name, and an event column under this ending.
_NEGATED = " == 0"


def _column(option: str, description: str) -> Any:
    return typer.Option(option, metavar="COLUMN", help=description)


@dataclass(frozen=True)
class Roles:
    """Options that name columns which are not modelled, but qualify the others."""

    exposure: Annotated[
        str | None, _column("--exposure", "The time, area or effort behind each count.")
    ] = None
    trials: Annotated[str | None, _column("--trials", "Each row's binomial trials.")] = None
    censored: Annotated[
        str | None, _column("--censored", "1 where a time ended before its event, else 0.")
    ] = None
    event: Annotated[
        str | None, _column("--event", "1 where the event was seen, 0 where censored.")
    ] = None

    def __post_init__(self) -> None:
        if self.censored and self.event:
            raise ValueError("Pass --censored or --event, not both.")

    @property
    def columns(self) -> list[str | None]:
        return [self.exposure, self.trials, self.censored, self.event]

    def or_as_fitted(self, model: Any) -> Roles:
        """These options, completed by the columns that the model was fitted with."""
        fitted = dict(model.columns_.roles)
        censored, event = self.censored, self.event
        if not (censored or event):
            name = fitted.get("censored", "")
            negated = name.endswith(_NEGATED)
            censored, event = (None, name.removesuffix(_NEGATED)) if negated else (name, None)
        exposure = self.exposure or fitted.get("exposure")
        return Roles(exposure, self.trials or fitted.get("trials"), censored or None, event)

    def arguments(self, table: Table, weights: str | None = None) -> dict[str, Any]:
        """The arguments of ``Mixture.fit``: one frame, and the names of its extra columns."""
        censored = self.event + _NEGATED if self.event else self.censored
        names = {"exposure": self.exposure, "trials": self.trials, "censored": censored}
        names["sample_weight"] = weights
        return {"X": table.whole(self.frame), **{r: name for r, name in names.items() if name}}

    def frame(self, table: Table) -> pd.DataFrame:
        extras = dict(table.extras)
        if flag := self.event or self.censored:
            cell = first_offender(extras[flag][:, None], lambda x: (x != 0) & (x != 1), [flag])
            if cell:
                raise ValueError(f"--censored and --event need a column of 0 and 1: {cell}.")
        if self.event:
            extras[self.event + _NEGATED] = 1 - extras.pop(self.event)
        return pd.concat([table.frame, pd.DataFrame(extras, table.frame.index)], axis=1)


def describe(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """A fitted mixture as the object that ``--json`` prints."""
    columns = model.columns_.names
    optional = {
        name: getattr(model, f"{name}_", None) for name in ("covariances", "shapes", "sizes")
    }
    return {
        "family": model.family_.name,
        "n_components": len(model.weights_),
        **model.criteria(**arguments),
        "log_likelihood": model.log_likelihood_,
        "weights": model.weights_,
        "means": model.means_,
        "mean_names": model.mean_names_,
        **{name: values for name, values in optional.items() if values is not None},
        "columns": {
            columns[i]: part.family.name for part in model.model_.parts for i in part.indices
        },
        "divergence": model.divergence_.name,
        "n_rows": len(arguments["X"]),
        "n_missing": model.n_missing_,
        "n_parameters": model.n_parameters_,
        "n_starts": model.n_starts_,
        "n_best": model.n_best_,
        "converged": model.converged_,
    }


def print_mixture(model: Any, arguments: dict[str, Any]) -> None:
    facts = {
        "Columns": ", ".join(
            f"{part.family.name} ({', '.join(map(str, part.columns.names))})"
            for part in model.model_.parts
        ),
        "Divergence": model.divergence_.name,
        "Starts": f"{model.n_best_} of {model.n_starts_} reached this fit",
    }
    if model.n_missing_:
        facts["Missing cells"] = f"{model.n_missing_}, integrated out"
    output.print_facts(facts)
    # The information on all rows of a table on disk would take longer than the fit did.
    summary = model.summary(**arguments) if hasattr(arguments["X"], "iloc") else model.summary()
    output.say(f"\n{output.for_the_command_line(str(summary))}")


def shares(probabilities: Any, name: str = "component") -> dict[str, Any]:
    """Each row's likeliest component, and the probability of each."""
    columns = {f"probability_{j}": column for j, column in enumerate(probabilities.T)}
    return {name: probabilities.argmax(axis=1), **columns}


def memberships(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The shares of each row, and its log-density."""
    results = shares(model.predict_proba(**arguments))
    if model.family_.normalized:
        results["log_density"] = model.score_samples(**arguments)
    return results


def write_files(
    model: Any,
    table: Table,
    arguments: dict[str, Any],
    save: Path | None,
    rows: Path | None,
    plot: Path | None,
) -> None:
    if save:
        eb.save(model, save)
    if rows:
        roles = Roles().or_as_fitted(model)
        table.write(lambda piece: memberships(model, roles.arguments(piece)), rows)
    if plot:
        output.save_figure(eb.plots.mixture(model, **arguments), plot)
