"""Von Neumann projections of A = exp(H), which subtract t·uuᵀ from H.

In the eigenvectors of H that is a diagonal matrix plus one of rank one. Solving for t needs only
uᵀexp(H − t·uuᵀ)u, and not those eigenvectors: the Krylov space of u is the same for every t, and in
it the matrix is tridiagonal with t in one corner. About ten Lanczos steps give the value to
rounding, so a projection costs O(k·r²) with k ≤ r, against O(r³) for each trial of t with a dense
eigensolver. An inner product changes H by rank two, and runs two Lanczos chains side by side.
"""

from dataclasses import dataclass

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.convex.generators import Entropy
from expfam_bregman.engine.jit import kernel
from expfam_bregman.metric.constraints import Constraints

_NEGLIGIBLE = 1e-18
# A Newton step this small needs no second look: the next sweep measures what it left.
_LINEAR = 1e-3


@dataclass(frozen=True)
class VonNeumannMatrix:
    """A matrix on its way from diag(exp(``start``)), held as its logarithm."""

    logarithm: Array
    start: Array
    scalar = Entropy()

    def swept(
        self, constraints: Constraints, gamma: float, multipliers: Array, order: Array
    ) -> tuple[VonNeumannMatrix, float]:
        """Project onto each constraint, updating ``multipliers``. Also the largest residual."""
        logarithm = self.logarithm.copy()
        residual = _sweep(logarithm, *constraints, 1 / gamma, multipliers, order)
        return VonNeumannMatrix(logarithm, self.start), residual

    def root(self) -> Array:
        """The symmetric square root."""
        logs, basis = np.linalg.eigh(self.logarithm)
        return (basis * np.exp(logs / 2)) @ basis.T

    def divergence(self) -> float:
        """From the starting matrix."""
        logs, basis = np.linalg.eigh(self.logarithm)
        terms = self.scalar.bregman(*np.meshgrid(np.exp(logs), np.exp(self.start)))
        return float(np.sum(basis**2 * terms))


@kernel
def _sweep(
    H: Array,
    plus: Array,
    minus: Array,
    sizes: Array,
    relations: Array,
    bounds: Array,
    give: float,
    multipliers: Array,
    order: Array,
) -> float:
    r, worst = len(H), 0.0
    basis, T, ends = np.zeros((r + 1, r)), np.zeros((r, r)), np.zeros((2, r))
    for k in order:
        p, q, y, size = plus[k], minus[k], multipliers[k], sizes[k]
        n = _lanczos(H, p, q, basis, T, ends)
        if n == 0:
            continue
        t, low, high, reach = 0.0, -np.inf, np.inf, 4 / (_dot(p, p) + _dot(q, q))
        for attempt in range(100):
            value, fall, magnitude = _evaluate(T, ends, n, t)
            if size == 0:  # On a logarithmic scale a distance is convex in t, and nearly linear.
                excess, fall = np.log(value / bounds[k]) - give * (y + t), fall / value + give
                magnitude = 1.0
            else:
                excess, fall = value - bounds[k] - give * size * (y + t), fall + give * size
                magnitude += size if give > 0 else 0.0
            low, high = (t, high) if excess > 0 else (low, t)
            newton = t + excess / fall
            if relations[k] * (y + newton) < 0:  # Bregman's correction.
                newton = -y
            residual = abs(newton - t) * fall / magnitude
            if attempt == 0:
                worst = max(worst, residual)
            if residual <= _LINEAR:
                t = newton
                break
            newton = min(max(newton, t - reach - abs(t)), t + reach + abs(t))
            t = newton if low < newton < high else (low + high) / 2
        if t != 0:
            multipliers[k] = y + t
            for i in range(r):
                for j in range(r):
                    H[i, j] -= t * (p[i] * p[j] - q[i] * q[j])
    return worst


@kernel
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _extend(basis: Array, n: int, coordinates: Array) -> float:
    """Make row n orthonormal to those above. Give its coordinates in them and the length left."""
    w = basis[n]
    before = _dot(w, w)
    for i in range(len(coordinates)):
        coordinates[i] = 0.0
    for _ in range(2):
        for i in range(n):
            overlap = _dot(basis[i], w)
            coordinates[i] += overlap
            for j in range(len(w)):
                w[j] -= overlap * basis[i, j]
    after = _dot(w, w)
    if n == len(w) or after <= 1e-30 * before:
        return 0.0
    coordinates[n] = length = np.sqrt(after)
    for j in range(len(w)):
        w[j] /= length
    return length


@kernel
def _lanczos(H: Array, p: Array, q: Array, basis: Array, T: Array, ends: Array) -> int:
    """Write H (as the upper triangle of T), p and q in a Krylov basis, and return its size."""
    r, n, top = len(H), 0, -np.inf
    for side in range(2):
        for i in range(r):
            basis[n, i] = q[i] if side else p[i]
        n += _extend(basis, n, ends[side]) > 0
    for i in range(r):  # Gershgorin's bound on the eigenvalues.
        radius = 0.0
        for j in range(r):
            radius += abs(H[i, j])
        top = max(top, H[i, i] + radius - abs(H[i, i]))
    # The error of Gauss quadrature with l nodes is at most exp(top)·Πβ²/(2l)!, and the value at
    # least exp(T₀₀). ``weights`` holds their ratio for each vector of the basis.
    weights, depths, j = np.zeros(r + 1), np.zeros(r + 1), 0
    while j < n:
        for i in range(r):
            basis[n, i] = _dot(H[i], basis[j])
        grown = _extend(basis, n, T[j]) > 0
        if depths[j] == 0:
            weights[j] = np.exp(min(top - T[j, j], 700.0))
        depths[n], weights[n] = depths[j] + 1, 0.0
        for i in range(j + 1, n + grown):
            passed = weights[j] * T[j, i] ** 2 / (2 * depths[n] * (2 * depths[n] - 1))
            weights[i] = max(weights[i], passed)
        if weights[n] > _NEGLIGIBLE:
            n += 1
        elif grown:
            T[j, n] = 0.0
        j += 1
    return n


@kernel
def _evaluate(T: Array, ends: Array, n: int, t: float) -> tuple[float, float, float]:
    """With C = ppᵀ − qqᵀ: tr(C·exp(T − t·C)), how fast it falls with t, and the size of terms."""
    M, p, q = np.zeros((n, n)), ends[0, :n].copy(), ends[1, :n].copy()
    for i in range(n):
        for j in range(i, min(i + 3, n)):
            M[i, j] = M[j, i] = T[i, j] - t * (p[i] * p[j] - q[i] * q[j])
    if _dot(q, q) > 0:
        _tridiagonalize(M, p, q)
    logs, off = np.empty(n), np.zeros(n)
    for i in range(n):
        logs[i], off[i] = M[i, i], M[i, i + 1] if i + 1 < n else 0.0
    _diagonalize(logs, off, p, q)
    values, value, fall, magnitude = off, 0.0, 0.0, 0.0
    for i in range(n):
        values[i] = np.exp(logs[i])
        value += (p[i] ** 2 - q[i] ** 2) * values[i]
        magnitude += (p[i] ** 2 + q[i] ** 2) * values[i]
        fall += (p[i] ** 2 - q[i] ** 2) ** 2 * values[i]
        for j in range(i):
            gap = logs[i] - logs[j]
            quotient = (values[i] - values[j]) / gap if abs(gap) > 1e-7 else values[i]
            fall += 2 * (p[i] * p[j] - q[i] * q[j]) ** 2 * quotient
    return value, fall, magnitude


@kernel(inline="always")
def _rotate(v: Array, i: int, cos: float, sin: float) -> None:
    v[i], v[i + 1] = cos * v[i] - sin * v[i + 1], sin * v[i] + cos * v[i + 1]


@kernel
def _tridiagonalize(M: Array, p: Array, q: Array) -> None:
    """Rotate M to tridiagonal form, and p and q with it."""
    n = len(M)
    for column in range(n - 2):
        for i in range(n - 2, column, -1):
            length = np.sqrt(M[i, column] ** 2 + M[i + 1, column] ** 2)
            if M[i + 1, column] == 0 or length == 0:
                continue
            cos, sin = M[i, column] / length, -M[i + 1, column] / length
            for j in range(column, n):
                M[i, j], M[i + 1, j] = (
                    cos * M[i, j] - sin * M[i + 1, j],
                    sin * M[i, j] + cos * M[i + 1, j],
                )
            for j in range(column, n):
                _rotate(M[j], i, cos, sin)
            _rotate(p, i, cos, sin)
            _rotate(q, i, cos, sin)


@kernel
def _diagonalize(d: Array, e: Array, p: Array, q: Array) -> None:
    """Implicit QL on the tridiagonal (d, e). It turns p and q alone, where LAPACK forms all the
    eigenvectors, so it takes O(n²). The eigenvalues end in d."""
    n = len(d)
    for first in range(n - 1):
        for _ in range(60):
            last = first
            while last < n - 1 and abs(e[last]) > 1e-16 * (1 + abs(d[last])):
                last += 1
            if last == first:
                break
            half = (d[first + 1] - d[first]) / (2 * e[first])
            g = d[last] - d[first] + e[first] / (half + np.copysign(np.sqrt(half**2 + 1), half))
            sin, cos, shift = 1.0, 1.0, 0.0
            for i in range(last - 1, first - 1, -1):
                f, b = sin * e[i], cos * e[i]
                e[i + 1] = length = np.sqrt(f * f + g * g)
                sin, cos = (f / length, g / length) if length > 0 else (0.0, 1.0)
                g = d[i + 1] - shift
                turn = (d[i] - g) * sin + 2 * cos * b
                shift = sin * turn
                d[i + 1], g = g + shift, cos * turn - b
                _rotate(p, i, cos, sin)
                _rotate(q, i, cos, sin)
            d[first], e[first], e[last] = d[first] - shift, g, 0.0
