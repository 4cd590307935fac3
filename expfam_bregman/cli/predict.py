"""The ``predict`` command."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

import expfam_bregman as eb
from expfam_bregman.cli import mixtures, output
from expfam_bregman.cli.mixtures import Roles
from expfam_bregman.cli.options import AsJson, Output, Plot
from expfam_bregman.cli.scale import Scale
from expfam_bregman.cli.source import Source
lazy from expfam_bregman.cli.writing import write_rows
lazy from expfam_bregman.engine.columns import Columns

_JSON_CELLS = 50_000_000


def predict(
    saved: Annotated[
        Path, typer.Argument(metavar="model", help="A model written by --save or by eb.save.")
    ],
    source: Source,
    roles: Roles,
    rows: Output = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Apply a saved model to a table, and print a CSV line for each row."""
    model = eb.load(saved)
    if isinstance(model, eb.Mixture):
        results = _with_mixture(model, source, roles.or_as_fitted(model), plot)
    elif plot or any(roles.columns):
        raise ValueError("Only a mixture takes --plot, --exposure, --trials or censoring.")
    else:
        results = _with_other(model, source)
    if not as_json:
        write_rows(results, rows)
        return
    whole = _joined(results)
    if rows:
        write_rows([whole], rows)
    output.print_json({name: column.to_numpy() for name, column in whole.items()})


def _joined(results: Iterator[pd.DataFrame]) -> pd.DataFrame:
    frames, n_cells = [], 0
    for frame in results:
        frames.append(frame)
        if (n_cells := n_cells + frame.size) > _JSON_CELLS:
            raise ValueError(f"--json prints at most {_JSON_CELLS:,} values. Use --output alone.")
    return pd.concat(frames)


def _expected(model: Any) -> dict[Any, Any]:
    """The columns that the model reads, each with its levels, or with None for numbers."""
    columns = getattr(model, "columns_", None)
    if hasattr(model, "levels_"):
        return model.levels_
    if not isinstance(columns, Columns):
        return dict.fromkeys(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    levels = dict(zip(columns.names, columns.levels, strict=True))
    return levels if columns.named else dict.fromkeys(columns.labels) | levels


def _with_mixture(
    model: Any, source: Source, roles: Roles, plot: Path | None
) -> Iterator[pd.DataFrame]:
    def arguments(table: Any) -> dict[str, Any]:
        given = roles.arguments(table)
        if model.columns_.named or len(given) == 1:
            return given
        X = given.pop("X")
        if not hasattr(X, "iloc"):
            raise ValueError("To plot a table this large, fit the model to columns with names.")
        return {"X": table.frame} | {role: X[name] for role, name in given.items()}

    table = Scale().read(source, *roles.columns, expected=_expected(model))
    if plot:
        with table.locating():
            output.save_figure(eb.plots.mixture(model, **arguments(table)), plot)
    return table.with_results(lambda piece: mixtures.memberships(model, arguments(piece)))


def _with_other(model: Any, source: Source) -> Iterator[pd.DataFrame]:
    method: Any = getattr(model, "predict", None) or getattr(model, "transform", None)
    try:
        inspect.signature(method).bind("rows")
        expected = _expected(model)
    except TypeError, AttributeError:
        raise ValueError(
            f"The file holds a {type(model).__name__}, which takes no table."
        ) from None

    def results(piece: Any) -> dict[str, Any]:
        found = method(piece.frame)
        if found.ndim == 1:
            return {"cluster": found}
        return {f"component_{j}": column for j, column in enumerate(found.T)}

    return Scale().read(source, expected=expected).with_results(results)
