"""Last rows that summarise the others, and are no data."""

import numpy as np
import pyarrow as pa

from expfam_bregman._types import Array
from expfam_bregman.cli.notation import is_like
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.sheet import Sheet

_SUMMARY = r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal|mean|average|overall):?"


def without_totals(sheet: Sheet, totals: bool | None) -> Sheet:
    if totals is not None:
        return sheet.without_last() if totals else sheet
    while len(sheet.lines) > 1 and (label := _summary_label(sheet)):
        tell(
            "note",
            f"Left out {sheet.place(-1)}, which is marked {label!r}. To keep it, pass --no-totals.",
        )
        sheet = sheet.without_last()
    return sheet


def _summary_label(sheet: Sheet) -> str | None:
    for cells in sheet.columns:
        last = cells[-1].as_py() if pa.types.is_large_string(cells.type) else None
        if last and is_like(_SUMMARY, last) and cells.index(last).as_py() == len(cells) - 1:
            return last
    return None


def refuse_totals(sheet: Sheet, columns: list[Array]) -> None:
    """Refuse a last row that adds up the rows above it in at least half of the numeric columns."""
    sums = []
    for values in columns:
        above, last = values[:-1], values[-1]
        if np.isnan(total := above.sum()):
            above = above[~np.isnan(above)]
            total = above.sum()
        if not np.isnan(last) and np.count_nonzero(above != 0) >= 3:
            # A total of rounded figures may have been taken before the rounding.
            close = last != 0 and abs(total - last) <= 1e-3 * abs(last)
            sums.append(close and (total == last or (above % 1).any()))
    if sums and 2 * sum(sums) >= len(sums):
        raise ValueError(
            f"The last row, {sheet.place(-1)}, is the sum of the rows above it. Pass --totals to "
            "leave it out, or --no-totals if it is data."
        )
