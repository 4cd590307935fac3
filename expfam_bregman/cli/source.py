"""The options that say which table to read, and how."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

lazy from expfam_bregman._types import Array
lazy from expfam_bregman.cli.choice import read_table
lazy from expfam_bregman.cli.notation import MISSING, Notation, mark
lazy from expfam_bregman.cli.table import Table


def _option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Reading the table", **settings)


@dataclass(frozen=True)
class Source:
    """A command with a parameter of this type takes a file and all of these options."""

    file: Annotated[
        Path,
        typer.Argument(help="A CSV, TSV, Parquet, xlsx or .npy file, or - for standard input."),
    ]
    columns: Annotated[
        list[str] | None,
        _option("--columns", "-c", metavar="A,B", help="Model only these columns."),
    ] = None
    drop: Annotated[
        list[str] | None, _option("--drop", metavar="A,B", help="Leave out these columns.")
    ] = None
    categorical: Annotated[
        list[str] | None,
        _option("--categorical", metavar="A,B", help="Take these columns as labels, as written."),
    ] = None
    na: Annotated[
        list[str] | None,
        _option("--na", metavar="TEXT", help="Also count this cell as missing. Can be repeated."),
    ] = None
    decimal: Annotated[
        str | None, _option("--decimal", metavar="MARK", help="The decimal mark.")
    ] = None
    thousands: Annotated[
        str, _option("--thousands", metavar="MARK", help="The mark between thousands, or 'space'.")
    ] = ""
    separator: Annotated[
        str | None,
        _option(
            "--separator", metavar="MARK", help="The mark between fields, or 'tab' or 'space'."
        ),
    ] = None
    header: Annotated[
        bool | None,
        _option("--header/--no-header", help="Whether the first row names the columns."),
    ] = None
    totals: Annotated[
        bool | None, _option("--totals/--no-totals", help="Whether the last row holds totals.")
    ] = None
    drop_lines: Annotated[
        str,
        _option("--drop-lines", metavar="1-2,9", help="Leave out these lines, such as a title."),
    ] = ""
    sheet: Annotated[
        str | None, _option("--sheet", metavar="NAME", help="The sheet of a workbook.")
    ] = None
    encoding: Annotated[
        str, _option("--encoding", metavar="NAME", help="The encoding of a text file.")
    ] = "utf-8"

    @property
    def is_npy(self) -> bool:
        return self.file.suffix.lower() == ".npy"

    @property
    def is_binary(self) -> bool:
        """Whether it is Parquet or .npy data, which can be read in pieces."""
        return self.is_npy or self.file.suffix.lower() in (".parquet", ".pq") or self.file.is_dir()

    @property
    def notation(self) -> Notation:
        thousands = self.thousands and mark(self.thousands, "--thousands")
        return Notation(mark(self.decimal or ".", "--decimal"), thousands)

    @property
    def missing(self) -> tuple[str, ...]:
        """The texts that stand for a gap."""
        return (*MISSING, *(text.strip() for text in self.na or ()))

    def keeps(self, lines: Array) -> Array:
        """Which of these lines ``--drop-lines`` does not name."""
        kept = lines > 0
        for part in filter(None, self.drop_lines.replace(" ", "").split(",")):
            if not (span := re.fullmatch(r"(\d+)(?:-(\d+))?", part)):
                raise ValueError(
                    f"--drop-lines takes line numbers, as in 1-2,9; got {self.drop_lines!r}."
                )
            kept &= (lines < int(span[1])) | (lines > int(span[2] or span[1]))
        return kept

    def read(
        self,
        *extras: str | None,
        numeric: bool = False,
        expected: Collection[Any] | None = None,
    ) -> Table:
        """Read the table, and say on standard error what was left out.

        ``extras`` name numeric columns that are not modelled, such as weights; None is passed over.
        With ``numeric``, columns of labels are left out. ``expected`` are a fitted model's columns,
        or a mapping from them to their levels, with None for numbers.
        """
        return read_table(self, [name for name in extras if name is not None], numeric, expected)
