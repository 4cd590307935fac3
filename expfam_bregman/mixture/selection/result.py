"""What ``select`` returns, and how it prints."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.mixture.estimator import Mixture

_SHOWN = 8


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """The outcome of ``select``.

    Attributes
    ----------
    best : the chosen ``Mixture``, fitted
    table : a row for each family and count, the chosen one first
    criterion : the column of the table that decided
    families : the name of the family chosen for each column
    left_out : for each column that was not modelled, why
    at_edge : whether the chosen count is at an end of the range, beyond which a better one may lie
    notes : what else to know, in sentences
    """

    best: Mixture
    table: pd.DataFrame
    criterion: str
    families: dict[Any, str]
    left_out: dict[Any, str]
    at_edge: bool
    notes: tuple[str, ...]

    @property
    def n_components(self) -> int:
        return len(self.best.weights_)

    @property
    def divergence(self) -> Divergence:
        """The Bregman divergence that matches the chosen noise model."""
        return self.best.divergence_

    def _headline(self) -> list[str]:
        k, groups = self.n_components, dict[str, list[Any]]()
        for name, family in self.families.items():
            groups.setdefault(family, []).append(name)
        how = "held-out likelihood" if self.criterion == "held_out" else self.criterion.upper()
        return [
            f"Best of {len(self.table)} fits by {how}: {k} component{'s' * (k > 1)}",
            *(f"  {family}: {listing(names)}" for family, names in groups.items()),
            f"  divergence: {self.divergence.name}",
        ]

    def _leaders(self) -> pd.DataFrame:
        """The top of the table, narrow enough for a terminal."""
        top = self.table.head(_SHOWN)
        scores = top[self.criterion]
        shown = {
            "family": [label(*pair) for pair in zip(top["family"], top["details"], strict=True)],
            "k": top["n_components"],
            "log_likelihood": top["log_likelihood"].map("{:.2f}".format),
            self.criterion: scores.map("{:.2f}".format),
            "behind": (scores - scores.iloc[0]).abs().map("{:.2f}".format),
            "recurred": top["n_best"].astype(str) + "/" + top["n_starts"].astype(str),
        }
        if (top["status"] != "ok").any():
            shown["status"] = top["status"]
        return pd.DataFrame(shown)

    def __repr__(self) -> str:
        leaders = self._leaders()
        leaders["family"] = [
            textwrap.shorten(name, 60, placeholder=" …") for name in leaders["family"]
        ]
        width = leaders["family"].str.len().max()
        leaders["family"] = leaders["family"].str.ljust(width)
        table = leaders.rename(columns={"family": "family".ljust(width)}).to_string(index=False)
        if len(self.table) > _SHOWN:
            table += f"\n… and {len(self.table) - _SHOWN} more in .table"
        notes = "\n".join(textwrap.fill(note, 100) for note in self.notes)
        return "\n\n".join(filter(None, ["\n".join(self._headline()), table, notes]))

    def _repr_html_(self) -> str:
        title, *choices = map(html.escape, self._headline())
        items = "".join(f"<li>{choice.strip()}</li>" for choice in choices)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<p><b>{title}</b></p><ul>{items}</ul>{self._leaders().to_html(index=False)}{notes}"


def listing(names: list[Any], at_most: int = 8) -> str:
    shown = ", ".join(
        name if isinstance(name, str) else f"column {name}" for name in names[:at_most]
    )
    return shown + (f" and {len(names) - at_most:,} more" if len(names) > at_most else "")


def label(family: str, details: str) -> str:
    """A row's family and details as one short name."""
    return f"{family} ({details})" if details else family
