"""The compiled loops of NMF. Every array is C-ordered float64, and every index is unsigned.

The sparse loops take four entries at a time, which shares the cost of the short loop over the
components between them. A row's last group repeats its final entry, with weight zero.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import kernel

# Multiplication cannot revive a zero, so codes stay above this share of their row's total.
FLOOR = 1e-12
_TINY = 1e-3
_TILE = 64
_SQRT_HALF_BITS = int(np.float64(np.sqrt(0.5)).view(np.int64))
_LOG_2 = float(np.log(2.0))


@kernel(inline="always")
def _log(x: float) -> float:
    """log x for a positive normal x. Unlike the C library's, it lets the loop vectorise."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    tail = 1 / 11 + q * (1 / 13 + q * (1 / 15 + q * (1 / 17 + q * (1 / 19))))
    series = 1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * tail))))
    return 2 * s * series + np.int32(exponent) * _LOG_2


@kernel
def kl_ratios(x: Array, means: Array, ratios: Array, terms: Array) -> None:
    """Fill in x/m and, unless ``terms`` is empty, x·log(x/m) − x. Both are 0 where x is."""
    for p in range(len(x)):
        ratios[p] = x[p] / means[p] if x[p] > 0 else 0.0
    for p in range(len(terms)):
        ratio = ratios[p]
        terms[p] = x[p] * (_log(ratio) - 1) if ratio < np.inf else np.inf


@kernel
def burg_ratios(x: Array, means: Array, ratios: Array, terms: Array) -> None:
    """Fill in x/m², and x/m − log(x/m) − 1 as above; 1/m replaces m. All are 0 where x is."""
    for p in range(len(x)):
        inverse = 1 / means[p] if x[p] > 0 else 0.0
        means[p], ratios[p] = inverse, x[p] * inverse * inverse
    for p in range(len(terms)):
        ratio = x[p] * means[p]
        terms[p] = ratio - 1 - _log(ratio) if x[p] > 0 else 0.0


@kernel
def stored_means(indptr: Array, indices: Array, codes: Array, basis: Array, out: Array) -> None:
    """codes @ basis.T at the stored entries."""
    for i in range(len(codes)):
        last = np.int64(indptr[i + 1]) - 1
        for p in range(np.int64(indptr[i]), last + 1, 4):
            p0, p1, p2, p3 = _group(p, last)
            j0, j1, j2, j3 = indices[p0], indices[p1], indices[p2], indices[p3]
            m0 = m1 = m2 = m3 = 0.0
            for c in range(codes.shape[1]):
                code = codes[i, c]
                m0 += code * basis[j0, c]
                m1 += code * basis[j1, c]
                m2 += code * basis[j2, c]
                m3 += code * basis[j3, c]
            out[p0], out[p1], out[p2], out[p3] = m0, m1, m2, m3


@kernel
def stored_product(indptr: Array, indices: Array, values: Array, basis: Array, out: Array) -> None:
    """Add the sparse matrix of ``values`` times ``basis`` to ``out``."""
    for i in range(len(out)):
        last = np.int64(indptr[i + 1]) - 1
        for p in range(np.int64(indptr[i]), last + 1, 4):
            p0, p1, p2, p3 = _group(p, last)
            j0, j1, j2, j3 = indices[p0], indices[p1], indices[p2], indices[p3]
            v0, v1, v2, v3 = _group_values(values, p0, p1, p2, p3)
            for c in range(out.shape[1]):
                out[i, c] += (
                    v0 * basis[j0, c] + v1 * basis[j1, c] + v2 * basis[j2, c] + v3 * basis[j3, c]
                )


@kernel
def stored_grams(
    indptr: Array, indices: Array, values: Array, basis: Array, needed: Array, out: Array
) -> None:
    """Add basis.T @ diag(row i of values) @ basis to ``out[i]``, in the rows that are needed."""
    for i in range(len(out)):
        last = np.int64(indptr[i + 1]) - 1
        for p in range(np.int64(indptr[i]), last + 1, 4):
            p0, p1, p2, p3 = _group(p, last)
            j0, j1, j2, j3 = indices[p0], indices[p1], indices[p2], indices[p3]
            v0, v1, v2, v3 = _group_values(values, p0, p1, p2, p3)
            for a in range(out.shape[1]):
                if not needed[i, a]:
                    continue
                u0, u1 = v0 * basis[j0, a], v1 * basis[j1, a]
                u2, u3 = v2 * basis[j2, a], v3 * basis[j3, a]
                for c in range(out.shape[1]):
                    pair = u0 * basis[j0, c] + u1 * basis[j1, c]
                    out[i, a, c] += pair + u2 * basis[j2, c] + u3 * basis[j3, c]


@kernel(inline="always")
def _group(p: int, last: int) -> tuple[np.uint64, ...]:
    second, third, fourth = min(p + 1, last), min(p + 2, last), min(p + 3, last)
    return np.uint64(p), np.uint64(second), np.uint64(third), np.uint64(fourth)


@kernel(inline="always")
def _group_values(values: Array, p0: int, p1: int, p2: int, p3: int) -> tuple[float, ...]:
    second = values[p1] if p1 > p0 else 0.0
    return values[p0], second, values[p2] if p2 > p1 else 0.0, values[p3] if p3 > p2 else 0.0


@kernel
def multiply(codes: Array, up: Array, down: Array, l1: float, l2: float, out: Array) -> None:
    """The multiplicative update: the root w of l2·w² + (down + l1)·w = codes·up.

    ``down`` has one row for each row of codes, or one for all.
    """
    for i in range(len(codes)):
        row, total = min(i, len(down) - 1), 0.0
        for c in range(codes.shape[1]):
            pull, push = codes[i, c] * up[i, c], down[row, c] + l1
            if l2 > 0:
                push = (push + np.sqrt(push * push + 4 * l2 * pull)) / 2
            out[i, c] = pull / push if push > 0 else 0.0
            total += out[i, c]
        for c in range(codes.shape[1]):
            out[i, c] = max(out[i, c], FLOOR * total)


@kernel
def extrapolate(new: Array, old: Array, momentum: float, geometric: bool, out: Array) -> None:
    """Carry on past ``new``: by a share of the difference, or by about (new/old)^momentum.

    A tiny code that has begun to grow would take hundreds of multiplications to matter again, so it
    is given eight more at once.
    """
    for i in range(len(new)):
        tiny = 0.0
        for c in range(new.shape[1]):
            tiny += _TINY * new[i, c]
        for c in range(new.shape[1]):
            now, before = new[i, c], old[i, c]
            lead, total = momentum * (now - before), now + before
            if not geometric:
                out[i, c] = max(now + lead, 0.0)
                continue
            ahead = now * ((total + lead) / (total - lead)) if total > 0 else 0.0
            hurried = min(tiny, ahead * (now / before) ** 8) if now > 1.01 * before else 0.0
            out[i, c] = max(ahead, hurried)


@kernel
def coordinate_sweeps(codes: Array, gram: Array, target: Array, sweeps: int, out: Array) -> None:
    """Lower w·gram·w/2 − target·w over w ≥ 0, one coordinate at a time, for every row.

    Tiles are transposed so that the rows lie along the vector lanes.
    """
    n, k = codes.shape
    w, t, rest = np.zeros((k, _TILE)), np.zeros((k, _TILE)), np.zeros(_TILE)
    for first in range(0, n, _TILE):
        size = min(_TILE, n - first)
        for i in range(size):
            for c in range(k):
                w[c, i], t[c, i] = codes[first + i, c], target[first + i, c]
        for _ in range(sweeps):
            for c in range(k):
                if gram[c, c] <= 0:
                    continue
                for i in range(size):
                    rest[i] = t[c, i]
                for e in range(k):
                    coupling = gram[c, e] if e != c else 0.0
                    for i in range(size):
                        rest[i] -= coupling * w[e, i]
                for i in range(size):
                    w[c, i] = max(rest[i] / gram[c, c], 0.0)
        for i in range(size):
            for c in range(k):
                out[first + i, c] = w[c, i]
