"""What the mixture commands share: the columns that qualify each row, and the report of a fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import expfam_bregman as eb
from expfam_bregman.cli import output

if TYPE_CHECKING:
    import pandas as pd

    from expfam_bregman.cli.table import Table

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

    def or_as_fitted(self, model: Any) -> "Roles":
        """These options, completed by the columns that the model was fitted with."""
        fitted = dict(model.columns_.roles)
        censored, event = self.censored, self.event
        if not (censored or event):
            name = fitted.get("censored", "")
            negated = name.endswith(_NEGATED)
            censored, event = (None, name.removesuffix(_NEGATED)) if negated else (name, None)
        exposure = self.exposure or fitted.get("exposure")
        return Roles(exposure, self.trials or fitted.get("trials"), censored or None, event)

    def arguments(self, table: "Table", weights: str | None = None) -> dict[str, Any]:
        """The arguments of ``Mixture.fit``: one frame, and the names of its extra columns."""
        import pandas as pd

        from expfam_bregman.convex.cells import first_offender

        extras, censored = dict(table.extras), self.censored
        if flag := self.event or self.censored:
            cell = first_offender(extras[flag][:, None], lambda x: (x != 0) & (x != 1), [flag])
            if cell:
                raise ValueError(f"--censored and --event need a column of 0 and 1: {cell}.")
        if self.event:
            censored = self.event + _NEGATED
            extras[censored] = 1 - extras.pop(self.event)
        names = {"exposure": self.exposure, "trials": self.trials, "censored": censored}
        names["sample_weight"] = weights
        X = pd.concat([table.frame, pd.DataFrame(extras, table.frame.index)], axis=1)
        return {"X": X, **{role: name for role, name in names.items() if name}}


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
    result = describe(model, arguments)
    families = [
        f"{part.family.name} ({', '.join(map(str, part.columns.names))})"
        for part in model.model_.parts
    ]
    rows = f"{result['n_rows']}"
    if result["n"] != result["n_rows"]:
        rows += f", of total weight {result['n']:.10g}"
    if result["n_missing"]:
        rows += f"; missing cells, integrated out: {result['n_missing']}"
    output.print_facts(
        {
            "Family": ", ".join(families),
            "Divergence": result["divergence"],
            "Rows": rows,
            "Log-likelihood": f"{result['log_likelihood']:.3f}",
            "BIC": f"{result['bic']:.3f}",
            "Starts": f"{result['n_best']} of {result['n_starts']} reached this fit",
        }
    )
    output.say()
    output.print_table(_parameters(model))


def _parameters(model: Any) -> "pd.DataFrame":
    import pandas as pd

    rows = [("weight", *model.weights_)]
    for name, means in zip(model.mean_names_, model.means_.T, strict=True):
        rows.append((f"mean {name}", *means))
    for part, own in zip(model.model_.parts, model.parameters_, strict=True):
        if "covariances" in own:
            own["variances"] = own["covariances"].diagonal(axis1=1, axis2=2)
        for key in ("variances", "shapes", "sizes"):
            for name, values in zip(
                part.columns.names, own[key].T if key in own else (), strict=False
            ):
                rows.append((f"{key[:-1]} {name}", *values))
    return pd.DataFrame(rows, columns=["component", *range(len(model.weights_))])


def memberships(model: Any, table: "Table", arguments: dict[str, Any]) -> "pd.DataFrame":
    """Each row's likeliest component, the probability of each, and its log-density."""
    arguments = {role: value for role, value in arguments.items() if role != "sample_weight"}
    shares = model.predict_proba(**arguments)
    results = {"component": model.predict(**arguments)}
    results |= {f"probability_{j}": column for j, column in enumerate(shares.T)}
    if model.family_.normalized:
        results["log_density"] = model.score_samples(**arguments)
    return table.beside_keys(results)


def write_files(
    model: Any, table: "Table", arguments: dict[str, Any], save: Path | None, rows: Path | None
) -> None:
    if save:
        eb.save(model, save)
    if rows:
        output.write_table(memberships(model, table, arguments), rows)
