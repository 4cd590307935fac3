"""What a mixture needs from a family, once the family has seen a survey of its columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.interval import REALS, Interval
from expfam_bregman.convex.legendre import Separable
from expfam_bregman.engine.blocks import Block
from expfam_bregman.engine.fused import Features
from expfam_bregman.engine.survey import Survey

# Named arrays, always with "means". Their leading axes are (starts, components).
type Parameters = dict[str, Array]

# No component gets narrower than this share of the data's resolution.
FLOOR = 1e-3
# Nor does a mean come nearer to a boundary than this share of its ``inset``, so scores stay finite.
EDGE = 1e-14
# From this share, EM shows whether a mean belongs on the boundary.
LOOSE = 1e-5


@dataclass(frozen=True)
class View:
    """The rows as points under one fixed divergence, from which to draw starts.

    Centres are clipped to [low, high], away from the boundary. ``factor`` scales the divergence of
    all rows or of each.
    """

    generator: Separable
    points: Matrix
    low: float | Array = -np.inf
    high: float | Array = np.inf
    factor: float | Array = 1.0


@dataclass(frozen=True)
class Unknown:
    """What a summary must know about one array of fitted parameters."""

    label: str
    range: Interval = REALS
    runs: tuple[int, ...] = ()  # The lengths of the runs of entries that sum to one.
    shared: bool = False  # Whether all components have the same values.
    reciprocal: bool = False  # Whether users know it as 1/value.


class Emission(ABC):
    """The distribution of some columns within a component.

    There are two routes through a pass. On the linear one, the log-density is ``coefficients``
    times ``features`` plus ``log_carrier``, and ``update`` receives the sums of the features. The
    direct one, ``log_density`` and ``moments``, serves wherever that form is missing or cancels.
    """

    # Whether the parameters bear on each other, so that ``units`` do not tell their information,
    # and a point between two valid ones may break a floor.
    is_coupled = False
    block_rows = 256  # A pass over fewer rows at a time would waste work.

    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    @abstractmethod
    def pooled(self) -> Parameters:
        """A rough single component for all rows, without leading axes."""

    @abstractmethod
    def n_parameters(self, n_components: int) -> int:
        """How many parameters are free."""

    @abstractmethod
    def view(self, block: Block) -> View:
        """The rows as the seeding sees them."""

    def own(self, block: Block) -> Block:
        """The block, in a form that may remember what every pass would derive from it."""
        return block

    @property
    def is_linear(self) -> bool:
        """Whether there is a linear route."""
        return True

    @property
    def row_size(self) -> int:
        """About how many terms make up a row's score."""
        return sum(values.size for values in self.pooled().values())

    def features(self, block: Block) -> Features:
        """The statistic T and the multipliers m, after a constant."""
        raise NotImplementedError

    def coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        """θ and −ψ(θ) for the features, and how large the terms are that cancel in a score."""
        raise NotImplementedError

    def log_carrier(self, block: Block) -> Array | float:
        """log h for each row: the part of the log-density that no parameter touches."""
        return 0.0

    def for_sweeps(self) -> Emission:
        """The form for whole passes of EM, which need no row's own density."""
        return self

    def totals(self, block: Block) -> Array:
        """The weighted sum over the rows of whatever the features leave out."""
        return np.asarray(np.sum(block.w * self.log_carrier(block)))

    def complete(self, sums: Array, totals: Array, parameters: Parameters) -> tuple[Array, Array]:
        """Given the ``totals`` of all rows, the whole sums and the rest of the log-likelihood."""
        return sums, totals

    def ready(self, parameters: Parameters) -> Parameters:
        """Add what ``log_density``, ``moments`` and ``fill`` would work out anew for each block."""
        return parameters

    @abstractmethod
    def log_density(self, block: Block, parameters: Parameters) -> Array:
        """(starts, components, rows), from the form that keeps its digits."""

    def moments(self, block: Block, shares: Array, parameters: Parameters) -> Array:
        """Sums over the rows that add across blocks, for ``shares`` (starts, components, rows)."""
        return self.features(block).sums(shares)

    @abstractmethod
    def update(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        """The M-step. An entry for which there are no data may come out as NaN."""

    def expected_sums(self, parameters: Parameters, mass: Array, direct: bool) -> Array:
        """Sums of total weight ``mass`` (..., 1) that ``update`` turns into the parameters."""
        raise ValueError("partial_fit needs the family's emission to have expected_sums.")

    @abstractmethod
    def constrain(self, parameters: Parameters) -> Parameters:
        """Nearby parameters that are valid and respect the floors."""

    def loosen(self, parameters: Parameters) -> Parameters:
        """Step off any boundary. EM leaves one so slowly that it would seem to have converged."""
        return parameters

    @abstractmethod
    def units(self, parameters: Parameters) -> Parameters:
        """Roughly, the standard error of each parameter from a single observation."""

    def decorrelate(self, parameters: Parameters, changes: Parameters) -> Parameters:
        """The changes times the Fisher information of one observation, times ``units``²."""
        return changes

    def unknowns(self) -> dict[str, Unknown]:
        """The arrays of parameters. One with two axes is the covariance matrix of the columns."""
        return {name: Unknown(name.removesuffix("s")) for name in self.pooled()}

    def score(self, sums: Array, parameters: Parameters, direct: bool) -> Parameters:
        """The gradient of what ``update`` maximises, which is also that of the log-likelihood."""
        raise ValueError("Standard errors need the family's emission to have a score method.")

    def widths(self, parameters: Parameters) -> tuple[Array, Array] | None:
        """Each component's width in each column, and the floor under it.

        Only families whose likelihood grows without bound as a width shrinks have them.
        """
        return None

    @abstractmethod
    def draw(
        self, parameters: Parameters, n: int, extras: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        """n rows from one component."""

    def fill(self, block: Block, memberships: Array, parameters: Parameters) -> Array:
        """The rows with every gap at its expected value, for ``memberships`` (components, rows)."""
        X = block.dense
        return np.where(np.isnan(X), memberships.T @ parameters["means"][0], X)

    def report(self, parameters: Parameters) -> Parameters:
        """The parameters as users know them."""
        return parameters

    def accept(self, reported: Parameters) -> Parameters:
        """The inverse of ``report``."""
        return reported


def observed(block: Block, survey: Survey, multiplier: Array | None) -> tuple[Matrix, Array | None]:
    """The cells with zeros in the gaps, and their multipliers, which are zero there too.

    The multipliers are None if all are one, and otherwise have one column or one for each.
    """
    m = None if multiplier is None else multiplier[:, None]
    if not survey.has_gaps:
        return block.X, m
    X = block.dense
    seen = ~np.isnan(X)
    return np.where(seen, X, 0.0), seen * (1.0 if m is None else m)


def with_offsets(slopes: Array, offsets: Array, n_multipliers: int) -> Array:
    """Coefficients for [1, T, m], given each column's offset per unit of its multiplier."""
    total = row_totals(offsets)[..., None]
    if not n_multipliers:
        return np.concatenate([total, slopes], axis=-1)
    on_multipliers = total if n_multipliers == 1 else offsets
    return np.concatenate([np.zeros_like(total), slopes, on_multipliers], axis=-1)


def row_totals(X: Matrix) -> Array:
    return X @ np.ones(X.shape[1]) if sparse.issparse(X) else np.einsum("...j->...", X)


def in_pieces(block: Block, parameters: Parameters) -> list[Block]:
    """Dense pieces of a block, small enough for arrays with an entry per cell and component."""
    pieces = block.pieces(max(1, (1 << 17) // parameters["means"].size))
    return [Block(piece.dense, None, piece.extras) for piece in pieces]
