"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")


def destination(*suffixes: str) -> Callable[[Path | None], Path | None]:
    """A callback that refuses an output path before the work is done, not after."""

    def check(path: Path | None) -> Path | None:
        if path is None:
            return None
        if suffixes and path.suffix.lower() not in suffixes:
            raise ValueError(f"The name {path} must end in one of {', '.join(suffixes)}.")
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file.")
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission denied.")
        return path

    return check


DivergenceName = Annotated[
    str,
    typer.Option(
        "--divergence",
        "--family",
        "-d",
        metavar="NAME",
        help="A divergence or a family, such as squared, kl, poisson or beta:0.5.",
    ),
]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Seed of the random starts.")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", help="Number of threads.", show_default="every core")
]
Starts = Annotated[
    int | None, typer.Option("--starts", min=1, help="Number of starts.", show_default="automatic")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Weights = Annotated[
    str | None,
    typer.Option("--weights", "-w", metavar="COLUMN", help="How many times each row counts."),
]
Save = Annotated[
    Path | None, typer.Option("--save", callback=destination(), help="Save the model as JSON.")
]
Plot = Annotated[
    Path | None,
    typer.Option(
        "--plot", callback=destination(*FIGURE_SUFFIXES), help="Draw the result: PNG, SVG or PDF."
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        callback=destination(*TABLE_SUFFIXES),
        help="Write the result for each row: CSV, TSV, Parquet or xlsx.",
    ),
]
