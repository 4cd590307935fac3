"""Printing and writing. Results go to standard output, and everything else to standard error."""

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from expfam_bregman.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# A spreadsheet would run such a cell as a formula.
_FORMULA = re.compile(r"[=+\-@\t\r](?![\d.]*$)")
_SHEET_ROWS = 1_048_575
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


def say(text: object = "") -> None:
    """Print text as it is, with no markup, and with terminal control codes spelled out."""
    print(_printable(str(text)))


def heading(text: str) -> None:
    typer.secho(_printable(text), bold=True)


def tell(kind: str, message: str) -> None:
    """One line on standard error. ``kind`` is "note", "warning" or "error"."""
    print(f"{kind}: {_printable(' '.join(message.splitlines()))}", file=sys.stderr)


def print_facts(facts: Mapping[str, object]) -> None:
    """Print names and values as two aligned columns."""
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:<{width}}  {_cell(value)}")


def print_table(frame: "pd.DataFrame") -> None:
    """Print every row and column of a frame, without its index."""
    columns = []
    for name, column in frame.items():
        cells = [_printable(_cell(value)).replace("\n", " ") for value in [name, *column]]
        justify = str.rjust if column.dtype.kind in "iuf" else str.ljust
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object. A frame becomes a list of rows, and NaN and infinity become null."""
    print(json.dumps(_plain(result), allow_nan=False))


def write_table(frame: "pd.DataFrame", path: Path | None) -> None:
    """Write a frame in the format that the suffix names, or as CSV on standard output."""
    suffix = path.suffix.lower() if path else ".csv"
    if suffix != ".parquet":
        frame = _inert_frame(frame)
    if path is None:
        frame.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    if suffix == ".xlsx" and len(frame) > _SHEET_ROWS:
        raise ValueError(
            f"A sheet holds {_SHEET_ROWS:,} rows, not {len(frame):,}. Write a CSV file."
        )
    with atomic_write(path) as stream:
        if suffix == ".parquet":
            frame.to_parquet(stream, index=False)
        elif suffix == ".xlsx":
            frame.to_excel(stream, index=False, engine="openpyxl")
        else:
            frame.to_csv(stream, index=False, sep="\t" if suffix == ".tsv" else ",")


def write_pieces(frames: Iterator["pd.DataFrame"], path: Path | None) -> None:
    """``write_table`` for rows that come in several frames, of which few are held at once."""
    import pandas as pd
    import pyarrow as pa
    from pyarrow import parquet

    suffix, head = path.suffix.lower() if path else ".csv", [*islice(frames, 2)]
    while suffix == ".xlsx" and (more := [*islice(frames, 1)]):
        if sum(map(len, head := head + more)) > _SHEET_ROWS:
            raise ValueError(f"A sheet holds only {_SHEET_ROWS:,} rows. Write a CSV file.")
    if len(head) == 1 or suffix == ".xlsx":
        write_table(pd.concat(head), path)
        return
    with atomic_write(path) if path else nullcontext(sys.stdout) as stream:
        if suffix == ".parquet":
            schema = pa.Schema.from_pandas(head[0], preserve_index=False)
            with parquet.ParquetWriter(stream, schema) as writer:
                for frame in chain(head, frames):
                    writer.write_table(pa.Table.from_pandas(frame, schema))
            return
        separator = "\t" if suffix == ".tsv" else ","
        for i, frame in enumerate(map(_inert_frame, chain(head, frames))):
            frame.to_csv(stream, index=False, header=not i, sep=separator, lineterminator="\n")


def _inert_frame(frame: "pd.DataFrame") -> "pd.DataFrame":
    return frame.rename(columns=_inert).apply(
        lambda column: column if column.dtype.kind in "biuf" else column.map(_inert)
    )


def save_figure(drawing: Any, path: Path) -> None:
    """Write the figure of an Axes, or a Figure, in the format that the suffix names."""
    from matplotlib import pyplot

    with atomic_write(path) as stream:
        drawing.figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150, bbox_inches="tight")
    pyplot.close(drawing.figure)


def _printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isnan(value):
        return ""
    return f"{value:.2f}" if 1e3 <= abs(value) < 1e12 else f"{value:.5g}"


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return _printable(f"'{cell}" if _FORMULA.match(cell) else cell)


def _plain(value: Any) -> Any:
    if hasattr(value, "columns"):
        value = value.to_dict("records")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
