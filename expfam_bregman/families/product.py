"""Different families for different columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.blockwise import Blockwise, BlockwiseDivergence
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.engine.columns import Columns
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families import registry
from expfam_bregman.families.base import Family
from expfam_bregman.families.categorical import Categorical
from expfam_bregman.families.emission import Emission


@dataclass(frozen=True, init=False)
class Product(Family):
    """Groups of columns that are independent within a component, each under its own family.

    ``parts`` pairs a family or its name with columns, by name or by position. Columns that no part
    lists are not read.

    >>> mixed = Product([("poisson", [0]), ("gaussian", [1, 2])])
    >>> mixed.divergence.name
    'kl + squared'
    """

    parts: tuple[tuple[Family, tuple[Any, ...]], ...]
    name = "product"

    def __init__(self, parts: Iterable[tuple[Family | str, Any]]) -> None:
        pairs = []
        for spec, given in parts:
            family = registry.family(spec)
            listed = [given] if isinstance(given, str | Integral) else given
            columns = tuple(int(c) if isinstance(c, Integral) else c for c in listed)
            if isinstance(family, Product):
                raise ValueError("A Product cannot hold another. List all parts in one.")
            if not columns:
                raise ValueError(f"The {family.name} part of the Product has no columns.")
            pairs.append((family, columns))
        if not pairs:
            raise ValueError("A Product needs at least one (family, columns) pair.")
        object.__setattr__(self, "parts", tuple(pairs))

    @property
    def discrete(self) -> bool:
        return all(family.discrete for family, _ in self.parts)

    @property
    def extras(self) -> tuple[str, ...]:
        return tuple(name for family, _ in self.parts for name in family.extras)

    @property
    def normalized(self) -> bool:
        return all(family.normalized for family, _ in self.parts)

    def _blocks(self) -> list[tuple[Family, tuple[int, ...]]]:
        """The parts on the coordinates of an array. Names count in the order they are listed."""
        if any(isinstance(family, Categorical) for family, _ in self.parts):
            raise ValueError(
                "The levels of a categorical part come from the data. Fit a Mixture, and use its "
                "divergence_ and score_samples."
            )
        listed = [column for _, columns in self.parts for column in columns]
        order = sorted(listed) if all(isinstance(column, int) for column in listed) else listed
        place = _finder(tuple(order))
        return [(family, tuple(map(place, columns))) for family, columns in self.parts]

    @property
    def cumulant_function(self) -> Blockwise:
        return Blockwise(tuple((family.cumulant_function, at) for family, at in self._blocks()))

    @property
    def divergence(self) -> Divergence:
        blocks = tuple((family.divergence.generator, at) for family, at in self._blocks())
        return BlockwiseDivergence(Blockwise(blocks))

    def check_cells(self, X: Matrix, **options: Any) -> None:
        self.cumulant_function.check_width(X.shape[-1] if X.ndim else 1)
        for family, at in self._blocks():
            family.check_cells(X[..., list(at)], **{**options, "names": at})

    def log_terms(self, x: Array, mean: Array) -> Array:
        terms = [f.log_prob(x[..., list(at)], mean[..., list(at)]) for f, at in self._blocks()]
        return np.stack(terms, axis=-1)

    def choose(self, labels: tuple[Any, ...], free: Sequence[int]) -> dict[int, bool]:
        chosen: dict[int, bool] = {}
        place, unused = _finder(labels), set(free)
        for family, columns in self.parts:
            for column in columns:
                position = place(column)
                if position in chosen or position not in unused:
                    raise ValueError(f"Column {column!r} is used twice.")
                chosen |= family.choose(labels, [position])
        return chosen

    def split(self, columns: Columns) -> list[tuple[Family, tuple[int, ...]]]:
        index = {position: i for i, position in enumerate(columns.positions)}
        place = _finder(columns.labels)
        return [
            (family, tuple(index[place(column)] for column in listed))
            for family, listed in self.parts
        ]

    def emission(self, survey: Survey, columns: Columns) -> Emission:
        raise TypeError("A Product is fitted through the parts that it splits into.")


def _finder(labels: tuple[Any, ...]) -> Callable[[Any], int]:
    """From a column's name, or else its number, to its first position."""
    places = dict(zip(reversed(labels), reversed(range(len(labels))), strict=True))

    def position(column: Any) -> int:
        if column in places:
            return places[column]
        if isinstance(column, int) and -len(labels) <= column < len(labels):
            return column % len(labels)
        shown = ", ".join(map(repr, labels[:20])) + ", …" * (len(labels) > 20)
        raise ValueError(f"X has no column {column!r}. Its columns are {shown}.")

    return position
