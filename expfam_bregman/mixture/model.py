"""A mixture as one array θ of shape (starts, components, width), and what can be done with it.

Each component's row holds its weight and then the parameters of each part of the family. Solvers
see only that array, so they know no family, and one pass serves many starts.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.columns import Columns, is_numbered, numbered
from expfam_bregman.engine.jit import kernel
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families.base import Family
from expfam_bregman.families.emission import Emission, Parameters


@dataclass(frozen=True)
class Part:
    """One family on some of the columns."""

    family: Family
    indices: tuple[int, ...]
    columns: Columns
    emission: Emission


class Model:
    """A family bound to the surveyed columns of a table."""

    def __init__(self, family: Family, columns: Columns, survey: Survey) -> None:
        self.family, self.columns, self.survey = family, columns, survey
        self.parts = []
        for member, at in family.split(columns):
            own, own_survey = _narrowed(member, at, columns, survey)
            self.parts.append(Part(member, at, own, member.emission(own_survey, own)))
        self.emissions = [part.emission for part in self.parts]
        self.is_coupled = any(emission.is_coupled for emission in self.emissions)

    def for_sweeps(self) -> Model:
        """With each emission in its form for whole passes."""
        model = copy(self)
        model.emissions = [emission.for_sweeps() for emission in self.emissions]
        return model

    @cached_property
    def _slots(self) -> list[dict[str, tuple[slice, tuple[int, ...]]]]:
        slots: list[dict[str, tuple[slice, tuple[int, ...]]]] = []
        end = 1
        for emission in self.emissions:
            slots.append({})
            for name, values in emission.pooled().items():
                slots[-1][name] = slice(end, end := end + values.size), values.shape
        return slots

    @cached_property
    def width(self) -> int:
        return max(span.stop for span, _ in self._slots[-1].values())

    def unpack(self, theta: Array) -> list[Parameters]:
        """Views of each part's parameters. The weights are ``theta[..., 0]``."""
        lead = theta.shape[:-1]
        return [
            {name: theta[..., span].reshape(lead + shape) for name, (span, shape) in slots.items()}
            for slots in self._slots
        ]

    def pack(self, weights: Array, parameters: Sequence[Parameters]) -> Array:
        theta = np.empty((*weights.shape, self.width))
        theta[..., 0] = weights
        for slots, given in zip(self._slots, parameters, strict=True):
            for name, (span, shape) in slots.items():
                values = given[name]
                if len(shape) > 1:
                    values = values.reshape(*values.shape[: -len(shape)], -1)
                theta[..., span] = values
        return theta

    def each(self, method: str, theta: Array) -> list[Any]:
        """Call a method of every part's emission on its parameters."""
        pairs = zip(self.emissions, self.unpack(theta), strict=True)
        return [getattr(emission, method)(parameters) for emission, parameters in pairs]

    def pooled(self, n_starts: int, k: int) -> Array:
        """k copies of a rough component for all rows."""
        return self.pack(np.full((n_starts, k), 1 / k), [e.pooled() for e in self.emissions])

    def constrain(self, theta: Array) -> Array:
        """The nearest valid θ. The weights may have any scale."""
        valid = self.pack(theta[..., 0], self.each("constrain", theta))
        _normalize(valid.reshape(-1, *valid.shape[-2:]))
        return valid

    def loosen(self, theta: Array) -> Array:
        """θ off any boundary: a rate that was zero on a sample need not be on more rows."""
        return self.pack(theta[..., 0], self.each("loosen", theta))

    def scales(self, theta: Array) -> Array:
        """Factors that turn a change of θ into about √(2·loss of mean log-likelihood)."""
        return np.sqrt(theta[..., :1]) / self.pack(theta[..., 0], self.each("units", theta))

    def decorrelate(self, theta: Array, changes: Array) -> Array:
        """Changes of θ (..., starts, k, width) times the Fisher information, over ``scales``²."""
        parts = zip(self.emissions, self.unpack(theta), self.unpack(changes), strict=True)
        return self.pack(changes[..., 0], [e.decorrelate(at, change) for e, at, change in parts])

    def n_parameters(self, k: int) -> int:
        return k - 1 + sum(emission.n_parameters(k) for emission in self.emissions)

    def split(self, block: Block) -> list[Block]:
        """The block as each part sees it."""
        return [p.emission.own(_own_block(p.family, p.indices, block)) for p in self.parts]

    @cached_property
    def mean_places(self) -> list[Array]:
        """Where each part's means stand in a table of all means, which follows the columns.

        A categorical column takes one place for each level.
        """
        lengths = np.array([1 if v is None else len(v) for v in self.columns.levels])
        firsts, places = np.cumsum(lengths) - lengths, []
        for at in (np.array(part.indices) for part in self.parts):
            shifts = firsts[at] - (np.cumsum(lengths[at]) - lengths[at])
            places.append(np.arange(lengths[at].sum()) + shifts.repeat(lengths[at]))
        return places

    def means(self, theta: Array) -> Array:
        joined = np.concatenate([p["means"] for p in self.unpack(theta)], axis=-1)
        return joined[..., np.argsort(np.concatenate(self.mean_places))]


@kernel(fastmath=False)
def _normalize(theta: Array) -> None:
    for start in theta:
        total = 0.0
        for c in range(len(start)):
            total += max(start[c, 0], 0.0)
        for c in range(len(start)):
            start[c, 0] = max(start[c, 0] / total, 1e-250)


def inspect(family: Family, columns: Columns, block: Block, *, outline: bool = False) -> Survey:
    """Survey or outline a block, and refuse it if the family cannot have produced it."""
    survey = Survey.outline(block) if outline else Survey.of(block)
    for member, at in family.split(columns):
        own, own_survey = _narrowed(member, at, columns, survey)
        member.check(_own_block(member, at, block), own_survey, own.names)
    return survey


def _is_everything(at: tuple[int, ...], width: int) -> bool:
    return len(at) == width and (is_numbered(at) or at == numbered(width))


def _narrowed(
    family: Family, at: tuple[int, ...], columns: Columns, survey: Survey
) -> tuple[Columns, Survey]:
    if _is_everything(at, len(columns)):
        return columns, survey
    extras = {name: x for name, x in survey.extras.items() if name in family.extras}
    return columns.subset(at), replace(survey.columns(at), extras=extras)


def _own_block(family: Family, at: tuple[int, ...], block: Block) -> Block:
    if _is_everything(at, block.X.shape[1]):
        return block
    extras = {name: x for name, x in block.extras.items() if name in family.extras}
    return replace(block.columns(at), extras=extras)
