"""The ``predict`` command."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import expfam_bregman as eb
from expfam_bregman.cli import mixtures, output
from expfam_bregman.cli.mixtures import Roles
from expfam_bregman.cli.options import AsJson, Output
from expfam_bregman.cli.source import Source

if TYPE_CHECKING:
    import pandas as pd


def predict(
    saved: Annotated[
        Path, typer.Argument(metavar="model", help="A model written by --save or by eb.save.")
    ],
    source: Source,
    roles: Roles,
    rows: Output = None,
    as_json: AsJson = False,
) -> None:
    """Apply a saved model to a table, and print a CSV line for each row."""
    model = eb.load(saved)
    if isinstance(model, eb.Mixture):
        results = _with_mixture(model, source, roles.or_as_fitted(model))
    elif any(roles.columns):
        raise ValueError(f"A {type(model).__name__} takes no exposure, trials or censoring.")
    else:
        results = _with_other(model, source)
    if rows or not as_json:
        output.write_table(results, rows)
    if as_json:
        output.print_json({name: column.to_numpy() for name, column in results.items()})


def _expected(model: Any) -> dict[Any, Any]:
    """The columns that the model reads, each with its levels, or with None for numbers."""
    from expfam_bregman.engine.columns import Columns

    columns = getattr(model, "columns_", None)
    if isinstance(model, eb.LatentBregman):
        return model.levels_
    if not isinstance(columns, Columns):
        return dict.fromkeys(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    levels = dict(zip(columns.names, columns.levels, strict=True))
    return levels if columns.named else dict.fromkeys(columns.labels) | levels


def _with_mixture(model: Any, source: Source, roles: Roles) -> "pd.DataFrame":
    table = source.read(*roles.columns, expected=_expected(model))
    with table.locating():
        arguments = roles.arguments(table)
        if not model.columns_.named:
            X = arguments.pop("X")
            arguments = {"X": table.frame} | {role: X[name] for role, name in arguments.items()}
        return mixtures.memberships(model, table, arguments)


def _with_other(model: Any, source: Source) -> "pd.DataFrame":
    import pandas as pd

    method: Any = getattr(model, "predict", None) or getattr(model, "transform", None)
    try:
        inspect.signature(method).bind("rows")
        expected = _expected(model)
    except (TypeError, AttributeError):
        raise ValueError(
            f"The file holds a {type(model).__name__}, which takes no table."
        ) from None
    table = source.read(expected=expected)
    with table.locating():
        results = method(table.frame)
    if results.ndim == 1:
        return table.beside_keys({"cluster": results})
    return table.beside_keys(dict(pd.DataFrame(results).add_prefix("component_").items()))
