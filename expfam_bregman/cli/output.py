"""Printing. Results go to standard output, and everything else to standard error."""

import json
import math
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer
lazy import pandas as pd
lazy from matplotlib import pyplot

from expfam_bregman.files import atomic_write

CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]"
_OPTIONS = {
    **{f"{role}=": f"--{role}" for role in ("exposure", "trials", "censored")},
    "sample_weight": "--weights",
    "Binomial(n_trials)": "binomial:N",
    "Widen n_components": "Widen --components",
    "in .table": "with --json",
    "best.log_likelihood_": "the summary's",
}
# Quoted text is the user's own, and is matched only to be passed over.
_ADVICE = re.compile(rf"(?<!\w)('[^']*'|{'|'.join(map(re.escape, _OPTIONS))})(?!\w)")


def for_the_command_line(text: str) -> str:
    """The library's advice, with options in place of Python arguments."""
    return _ADVICE.sub(lambda match: _OPTIONS.get(match[0], match[0]), text)


def described(divergence: Any) -> str:
    return f"{divergence.formula}  ({divergence.name})"


def say(text: object = "") -> None:
    """Print text as it is, with no markup, and with terminal control codes spelled out."""
    print(printable(str(text)))


def heading(text: str) -> None:
    typer.secho(printable(text), bold=True)


def tell(kind: str, message: str) -> None:
    """One line on standard error. ``kind`` is "note", "warning" or "error"."""
    print(f"{kind}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def print_facts(facts: Mapping[str, object]) -> None:
    """Print names and values as two aligned columns."""
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:<{width}}  {_cell(value)}")


def print_table(frame: pd.DataFrame) -> None:
    """Print every row and column of a frame, without its index."""
    columns = []
    # Making a series of each of thousands of columns would take longer than the fit.
    for (name, dtype), column in zip(frame.dtypes.items(), frame.to_numpy(object).T, strict=True):
        cells = [printable(_cell(value)).replace("\n", " ") for value in [name, *column]]
        justify = str.rjust if dtype.kind in "iuf" else str.ljust
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object. A frame becomes a list of rows, and NaN and infinity become null."""
    print(json.dumps(_plain(result), allow_nan=False))


def save_figure(drawing: Any, path: Path) -> None:
    """Write the figure of an Axes, or a Figure, in the format that the suffix names."""
    with atomic_write(path) as stream:
        drawing.figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150, bbox_inches="tight")
    pyplot.close(drawing.figure)


def printable(text: str) -> str:
    return re.sub(CONTROLS, lambda match: repr(match[0])[1:-1], text)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isnan(value):
        return ""
    return f"{value:.2f}" if 1e3 <= abs(value) < 1e12 else f"{value:.5g}"


def _plain(value: Any) -> Any:
    if hasattr(value, "columns"):
        value = value.to_dict("records")
    elif hasattr(value, "tolist"):
        # Many numbers are too slow to visit one by one.
        if value.dtype.kind in "biuf" and (abs(value) < math.inf).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
