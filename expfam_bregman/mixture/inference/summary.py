"""A fitted mixture as a table of estimates and intervals, for the terminal and for notebooks."""

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from rich.cells import cell_len

_MOST_PRINTED = 400
_WIDTH = 78


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What ``Mixture.summary`` returns. Print it, or read ``table``.

    ``table`` has a row for each parameter, with the columns component ("all" if shared), parameter,
    column, estimate, std_err, lower, upper and note. The note says why an error is NaN.
    """

    table: pd.DataFrame
    alpha: float
    facts: dict[str, str]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        header, *body = cells = self._cells()
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        half = max(len(name) + len(value) + 3 for name, value in self.facts.items())
        widths[2] += max(0, max(_WIDTH, 2 * half + 4) - sum(widths) - 2 * (len(widths) - 1))
        width = sum(widths) + 2 * (len(widths) - 1)

        def line(row: list[str]) -> str:
            gaps = [" " * (room - cell_len(text)) for text, room in zip(row, widths, strict=True)]
            padded = [gaps[i] + x if 3 <= i <= 6 else x + gaps[i] for i, x in enumerate(row)]
            return "  ".join(padded).rstrip()

        lines = ["Mixture Results".center(width).rstrip(), "=" * width]
        half = width // 2 - 2
        for pairs in self._fact_rows():
            lines.append("    ".join(f"{a}: {b.rjust(half - len(a) - 2)}" for a, b in pairs))
        lines += ["=" * width, line(header)]
        for row in body:
            lines += ["-" * width, line(row)] if row[0] else [line(row)]
        notes = [textwrap.fill(note, width, subsequent_indent="  ") for note in self._footnotes()]
        return "\n".join([*lines, "=" * width, *notes])

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str = "td") -> str:
            return f"<tr>{''.join(f'<{tag}>{_html(text)}</{tag}>' for text in row)}</tr>"

        header, *body = self._cells()
        facts = [line([x for a, b in pairs for x in (f"{a}:", b)]) for pairs in self._fact_rows()]
        return "\n".join(
            [
                '<div class="tex2jax_ignore mathjax_ignore">',
                *("<table><caption>Mixture Results</caption>", *facts, "</table>"),
                f"<table><thead>{line(header, 'th')}</thead><tbody>",
                *map(line, body),
                "</tbody></table>",
                *(f"<p>{_html(note)}</p>" for note in self._footnotes()),
                "</div>",
            ]
        )

    def _fact_rows(self) -> list[list[tuple[str, str]]]:
        pairs = [(name, _printable(value)) for name, value in self.facts.items()]
        count = (len(pairs) + 1) // 2
        return [pairs[i::count] for i in range(count)]

    def _footnotes(self) -> list[str]:
        hidden = len(self.table) - _MOST_PRINTED
        return [f"{hidden:,} more rows are in .table."] * (hidden > 0) + list(self.notes)

    def _cells(self) -> list[list[str]]:
        """The header and the rows as text. A component is named in its first row."""
        ends = f"[{self.alpha / 2:g}", f"{1 - self.alpha / 2:g}]"
        cells, previous = [["comp.", "parameter", "column", "estimate", "std err", *ends, ""]], None
        for row in self.table.head(_MOST_PRINTED).itertuples():
            numbers = [
                _number(x, row.std_err) for x in (row.estimate, row.std_err, row.lower, row.upper)
            ]
            component = "" if row.component == previous else str(row.component)
            cells.append([component, row.parameter, _printable(row.column), *numbers, row.note])
            previous = row.component
        return cells if any(row[-1] for row in cells) else [row[:-1] for row in cells]


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _html(text: str) -> str:
    """A dollar sign in its own element cannot open a formula."""
    return escape(text).replace("$", "<span>$</span>")


def _number(x: float, error: float) -> str:
    """Four decimals, or as many digits as it takes to show the error."""
    if np.isnan(x):
        return ""
    if not 0 < error < np.inf:
        return f"{x:.4f}" if 1e-3 <= abs(x) < 1e6 else f"{x:.4g}"
    if 1e-3 <= error < 1e4 and abs(x) < 1e7:
        return f"{x:.4f}"
    digits = np.log10(max(abs(x), error)) - np.log10(error)
    return f"{x:#.{int(min(digits, 13)) + 3}g}".removesuffix(".")
