"""The fused pass: build the statistic, score it, share each row out and add up, a tile at a time.

A tile is transposed, so that its rows lie along the vector lanes and every inner loop is long
however few the columns and components are. Scores have the same layout, (components, rows).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from scipy import sparse

from expfam_bregman._types import Array, Matrix
from expfam_bregman.engine import wide
from expfam_bregman.engine.jit import frozen, inner, kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH as _LINE
from expfam_bregman.engine.lanes import HAS_AVX512, aligned, load, spread, store, take, transpose
from expfam_bregman.engine.lanes import total as added

_NONE = -1
_PAIR = 2 * _LINE
_DEPTH = 2 if HAS_AVX512 else 1  # The products' running sums fill half of the 32 or 16 registers.
_SMALL = 1 << 15  # On so few cells, a dense pass is over before SciPy has set up a sparse one.
_WIDE = 256  # From so many columns, up to eight scores are quicker without a tile.
_LOG_2 = 0.6931471805599453
_LOWEST_SCORE = -600.0  # Smaller shares count as zero; their products would be slow subnormals.


@dataclass(frozen=True)
class Features:
    """The statistic of some rows, in a form from which a tile is quick to build.

    Feature f is a constant, a column of ``matrix − origin`` or a product of two earlier features,
    as ``recipe[f]`` is (none, none), (column, none) or (feature, feature). If ``is_plain``, they
    are one constant, the columns, and no products but the squares of leading columns.
    """

    matrix: Matrix
    origin: Array
    recipe: Array
    is_plain: bool = False

    @classmethod
    def of(
        cls, *matrices: Matrix | None, origin: Array | None = None, pairs: Array | int = 0
    ) -> Features:
        """A constant, the columns of the matrices side by side, and the products of ``pairs``.

        A number stands for the squares of that many columns.
        """
        matrix = side_by_side([m for m in matrices if m is not None])
        width = matrix.shape[1]
        if sparse.issparse(matrix) and matrix.shape[0] * width <= _SMALL:
            matrix = matrix.toarray()
        if not sparse.issparse(matrix):
            matrix = np.ascontiguousarray(matrix, float)
        shift = np.zeros(width)
        if origin is not None:
            shift[: len(origin)] = origin
        if isinstance(pairs, int):
            return cls(matrix, shift, _plain_recipe(width, pairs), is_plain=True)
        return cls(matrix, shift, np.vstack([_plain_recipe(width, 0), pairs + 1]))

    @classmethod
    def join(cls, parts: Sequence[Features]) -> Features:
        """The features of several dense parts, one part after another."""
        recipes, n_columns, n_features = [], 0, 0
        for part in parts:
            offset = np.where(part.recipe[:, 1:] == _NONE, n_columns, n_features)
            recipes.append(np.where(part.recipe == _NONE, _NONE, part.recipe + offset))
            n_columns, n_features = n_columns + len(part.origin), n_features + len(part.recipe)
        matrix = side_by_side([part.matrix for part in parts])
        return cls(matrix, np.concatenate([part.origin for part in parts]), np.vstack(recipes))

    @property
    def is_sparse(self) -> bool:
        """Sparse features have no origin and no products."""
        return sparse.issparse(self.matrix)

    def scores(self, coefficients: Array) -> Array:
        """Coefficients (..., features) times each row's features: (..., rows)."""
        flat = np.ascontiguousarray(coefficients).reshape(-1, len(self.recipe))
        if self.is_sparse:
            out = np.add((self.matrix @ flat[:, 1:].T).T, flat[:, :1], order="C")
        elif self.is_plain and len(self.origin) >= _WIDE * max(len(flat) - 7, 1):
            out = wide.scores(frozen(self.matrix), self.origin, flat)
        else:
            out = _scores(frozen(self.matrix), self.origin, self.recipe, flat)
        return out.reshape(*coefficients.shape[:-1], self.matrix.shape[0])

    def sums(self, shares: Array) -> Array:
        """The sums of the features, weighted by ``shares`` (..., rows): (..., features)."""
        flat = np.ascontiguousarray(shares).reshape(math.prod(shares.shape[:-1]), shares.shape[-1])
        if self.is_sparse:
            out = np.column_stack([flat.sum(axis=1), flat @ self.matrix])
        else:
            out = _sums(frozen(self.matrix), self.origin, self.recipe, flat)
        return out.reshape(*shares.shape[:-1], len(self.recipe))

    def expect(self, coefficients: Array, weights: Array) -> tuple[Array, Array]:
        """``scores``, ``share_out`` and ``sums`` in one, for coefficients (starts, k, features).

        Returns the sums, and for each start the weighted total of the rows' log-sum-exp.
        """
        matrix, coefficients = frozen(self.matrix), np.ascontiguousarray(coefficients)
        return _expect(matrix, self.origin, self.recipe, coefficients, frozen(weights))


def share_out(scores: Array, weights: Array) -> Array:
    """Turn scores (starts, k, rows) in place into each row's weight times its softmax.

    Returns the log-sum-exp, (starts, rows).
    """
    return _share_all(scores, frozen(weights))


@kernel
def winners(scores: Array) -> Array:
    """``scores.argmax(axis=0)``, which NumPy computes on a transposed copy."""
    top, best = scores[0].copy(), np.zeros(scores.shape[1], np.intp)
    for k in range(1, len(scores)):
        for i in range(len(top)):
            best[i] = k if scores[k, i] > top[i] else best[i]
            top[i] = scores[k, i] if scores[k, i] > top[i] else top[i]
    return best


@lru_cache(maxsize=8)
def _plain_recipe(width: int, n_squares: int) -> Array:
    recipe = np.full((1 + width + n_squares, 2), _NONE)
    recipe[1 : 1 + width, 0] = np.arange(width)
    recipe[1 + width :] = np.arange(1, 1 + n_squares)[:, None]
    return recipe


def side_by_side(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sparse.issparse, matrices)):
        return sparse.hstack([sparse.csr_array(m) for m in matrices], format="csr")
    return np.ascontiguousarray(np.hstack(matrices), dtype=float)


def _bitcast(context: Any, value: Any) -> Any:
    """The bits of a float as an integer, or the other way round."""
    target = types.int64 if value == types.float64 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(value), generate


_reinterpret: Any = intrinsic(_bitcast)


# The library's exp and log are scalar calls. These polynomials vectorise, and err by under 1e-15.
@kernel(fastmath={"contract"})
def _exp(x: float) -> float:
    """For x ≤ 0. Adding 1.5·2⁵² rounds to a whole number and leaves it in the low bits."""
    rounded = x * (1 / _LOG_2) + 6755399441055744.0
    power = rounded - 6755399441055744.0
    r = (x - power * 0.6931471803691238) - power * 1.9082149292705877e-10
    q = r * r  # The odd and the even terms do not wait for each other.
    even = 1 / 24 + q * (1 / 720 + q * (1 / 40320 + q * (1 / 3628800 + q * (1 / 479001600))))
    odd = 1 / 6 + q * (1 / 120 + q * (1 / 5040 + q * (1 / 362880 + q * (1 / 39916800))))
    series = 1 + (r + q * ((0.5 + r * odd) + q * even))
    value = series * _reinterpret((_reinterpret(rounded) + 1023) << 52)
    return 0.0 if x < _LOWEST_SCORE else value


@kernel(fastmath={"contract"})
def _log(x: float) -> float:
    """For x ≥ 1, by the series of artanh on a mantissa between √½ and √2."""
    power = (_reinterpret(x * 1.4142135623730951) >> 52) - 1023
    mantissa = _reinterpret(_reinterpret(x) - (power << 52))
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    p = 1 / 9 + q * (1 / 11 + q * (1 / 13 + q * (1 / 15 + q * (1 / 17 + q * (1 / 19)))))
    return np.int32(power) * _LOG_2 + 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * p))))


@inner
def _room(n_rows: int, n_features: int, n_scores: int) -> tuple[Array, Array, Array]:
    """For a tile, its scores and a few transposed columns, all of which should stay in the cache.

    A tile's length is an odd number of pairs of lines, since powers of two collide there.
    """
    most = min(7, 60_000 // (_PAIR * (n_features + n_scores)) - 1 | 1)
    step = _PAIR * max(1, min(most, -(-n_rows // _PAIR)))
    return aligned(n_features, step), aligned(n_scores, step), aligned(2 * _LINE, step)


@kernel
def _fill(rows: Array, origin: Array, recipe: Array, tile: Array, turned: Array) -> None:
    """Write the features of the rows into the tile, and repeat the last row to its end."""
    (n, width), step, square = rows.shape, tile.shape[1], turned[_LINE:]
    for f in range(len(recipe)):
        a, b = recipe[f, 0], recipe[f, 1]
        if a < 0:
            for i in range(step):
                tile[f, i] = 1.0
        elif b >= 0:
            for i in range(step):
                tile[f, i] = tile[a, i] * tile[b, i]
        elif width < 12 or not HAS_AVX512:  # Transposing in registers would not pay.
            shift = origin[a]
            for i in range(n):
                tile[f, i] = rows[i, a] - shift
            for i in range(n, step):
                tile[f, i] = tile[f, n - 1]
        else:
            shift, place, count = origin[a], a % _LINE, min(width - a, _LINE)
            for first in range(0, 0 if place else step, _LINE):  # Columns come in order.
                for i in range(_LINE):
                    store(square, i, take(rows, min(first + i, n - 1) * width + a, count))
                transpose(square, turned, first, step)
            for i in range(step):
                tile[f, i] = turned[place, i] - shift


# These two products match or beat BLAS, which repacks both matrices. At a depth of one, half of
# their sums are repeats or unused, and the compiler drops those.
@kernel
def _score_tile(coefficients: Array, tile: Array, scores: Array) -> None:
    """scores = coefficients @ tile, for four components and one or two lines at a time."""
    last, lines = len(scores) - 1, tile.shape[1] // _LINE
    for line in range(0, lines, _DEPTH):
        for c in range(0, len(scores), 4):
            c1, c2, c3 = min(c + 1, last), min(c + 2, last), min(c + 3, last)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = spread(0.0)
            for f in range(len(tile)):
                x, y = load(tile, f * lines + line), load(tile, f * lines + line + _DEPTH - 1)
                m0, m1 = spread(coefficients[c, f]), spread(coefficients[c1, f])
                m2, m3 = spread(coefficients[c2, f]), spread(coefficients[c3, f])
                a0, a1, a2, a3 = a0 + m0 * x, a1 + m1 * x, a2 + m2 * x, a3 + m3 * x
                b0, b1, b2, b3 = b0 + m0 * y, b1 + m1 * y, b2 + m2 * y, b3 + m3 * y
            for m, left, right in (c, a0, b0), (c1, a1, b1), (c2, a2, b2), (c3, a3, b3):
                store(scores, m * lines + line, left)
                store(scores, m * lines + line + _DEPTH - 1, right)


@kernel
def _add_tile(shares: Array, tile: Array, sums: Array) -> None:
    """sums += shares @ tile.T, for two components and two or four features at a time."""
    k, count = sums.shape
    last, lines = count - 1, tile.shape[1] // _LINE
    for f in range(0, count, 2 * _DEPTH):
        f1, f2, f3 = min(f + 1, last), min(f + 2, last), min(f + 3, last)
        for c in range(0, k, 2):
            other = min(c + 1, k - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = spread(0.0)
            for line in range(lines):
                x, y = load(shares, c * lines + line), load(shares, other * lines + line)
                m0, m1 = load(tile, f * lines + line), load(tile, f1 * lines + line)
                m2, m3 = load(tile, f2 * lines + line), load(tile, f3 * lines + line)
                a0, a1, a2, a3 = a0 + m0 * x, a1 + m1 * x, a2 + m2 * x, a3 + m3 * x
                b0, b1, b2, b3 = b0 + m0 * y, b1 + m1 * y, b2 + m2 * y, b3 + m3 * y
            for m, (left, right) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                if m < 2 * _DEPTH and f + m < count:
                    sums[c, f + m] += added(left)
                    sums[other, f + m] += added(right) if other > c else 0.0


@kernel
def _share(scores: Array, weights: Array, top: Array, total: Array) -> None:
    """One start's part of ``share_out``. The log-sum-exp is left in ``top``."""
    k, n = scores.shape
    for i in range(n):
        top[i], total[i] = scores[0, i], 0.0
    for c in range(1, k):
        for i in range(n):
            top[i] = scores[c, i] if scores[c, i] > top[i] else top[i]
    for c in range(k):
        for i in range(n):
            share = _exp(scores[c, i] - top[i])
            scores[c, i] = share
            total[i] += share
    for i in range(n):
        top[i] += _log(total[i])
        total[i] = weights[i] / total[i]
    for c in range(k):
        for i in range(n):
            scores[c, i] *= total[i]


@kernel
def _share_all(scores: Array, weights: Array) -> Array:
    log_totals, space = np.empty((len(scores), len(weights))), np.empty(len(weights))
    for start in range(len(scores)):
        _share(scores[start], weights, log_totals[start], space)
    return log_totals


@kernel
def _scores(matrix: Array, origin: Array, recipe: Array, coefficients: Array) -> Array:
    tile, scores, turned = _room(len(matrix), len(recipe), len(coefficients))
    step = tile.shape[1]
    out = np.empty((len(coefficients), len(matrix)))
    for first in range(0, len(matrix), step):
        _fill(matrix[first : first + step], origin, recipe, tile, turned)
        _score_tile(coefficients, tile, scores)
        for c in range(len(scores)):
            target = out[c, first : first + step]
            for i in range(len(target)):
                target[i] = scores[c, i]
    return out


@kernel
def _sums(matrix: Array, origin: Array, recipe: Array, shares: Array) -> Array:
    tile, part, turned = _room(len(matrix), len(recipe), len(shares))
    step = tile.shape[1]
    out = np.zeros((len(shares), len(recipe)))
    for first in range(0, len(matrix), step):
        _fill(matrix[first : first + step], origin, recipe, tile, turned)
        for c in range(len(shares)):
            _pad(shares[c, first : first + step], part[c])
        _add_tile(part, tile, out)
    return out


@inner
def _pad(values: Array, target: Array) -> None:
    for i in range(len(values)):
        target[i] = values[i]
    for i in range(len(values), len(target)):
        target[i] = 0.0


@kernel
def _expect(
    matrix: Array, origin: Array, recipe: Array, coefficients: Array, weights: Array
) -> tuple[Array, Array]:
    n_starts, k, n_features = coefficients.shape
    flat = coefficients.reshape((n_starts * k, n_features))
    tile, scores, turned = _room(len(matrix), n_features, len(flat))
    step = tile.shape[1]
    sums, objectives = np.zeros(flat.shape), np.zeros(n_starts)
    w, top, total = np.empty(step), np.empty(step), np.empty(step)
    for first in range(0, len(matrix), step):
        _fill(matrix[first : first + step], origin, recipe, tile, turned)
        _pad(weights[first : first + step], w)
        _score_tile(flat, tile, scores)
        for start in range(n_starts):
            _share(scores[start * k : start * k + k], w, top, total)
            objective = 0.0
            for i in range(min(step, len(matrix) - first)):
                objective += w[i] * top[i]
            objectives[start] += objective
        _add_tile(scores, tile, sums)
    return sums.reshape(coefficients.shape), objectives
