"""The compiled loops of NMF. Every array is C-ordered float64, and every index is unsigned.

Dense data comes in *tiles* (t, d, LANES), each holding LANES rows transposed, so that they lie
along the vector lanes. Zeros fill the last tile, and bring d to a multiple of four.
"""

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.jit import inner, kernel
from expfam_bregman.engine.lanes import DOUBLE_WIDTH as LANES
from expfam_bregman.engine.lanes import aligned, borrowed, if_less, load, spread, store

# Multiplication cannot revive a zero, so codes stay above this share of their row's total.
FLOOR = 1e-12
_TINY = 1e-3
_SPAN = 32  # The columns of a tile that are worked on at once, within the fastest cache.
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
    """codes @ basis.T at the stored entries.

    Four at a time share the cost of the short loop over the components.
    """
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
    """Fill ``out`` with the sparse matrix of ``values`` times ``basis``. Indices are sorted."""
    (d, k), line = basis.shape, aligned(1, LANES)
    safe = d - LANES // k - 1  # A load runs past its row, so the last few rows are read singly.
    for i in range(len(out)):
        end = last = np.int64(indptr[i + 1])
        while end > np.int64(indptr[i]) and indices[end - 1] >= safe:
            end -= 1
        for part in range(-(-k // LANES)):
            total = spread(0.0)
            for p in range(indptr[i], np.uint64(end)):
                total = total + spread(values[p]) * load(basis[indices[p]], part)
            store(line, 0, total)
            for c in range(min(LANES, k - part * LANES)):
                out[i, part * LANES + c] = line[0, c]
        for p in range(end, last):
            for c in range(k):
                out[i, c] += values[p] * basis[indices[p], c]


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
def tiled_product(tiles: Array, basis: Array, out: Array) -> None:
    """Fill ``out`` with the data times ``basis``."""
    lines = aligned(basis.shape[1], LANES)
    for t in range(len(tiles)):
        for first in range(0, tiles.shape[1], _SPAN):
            _add_product(tiles[t, first:], min(_SPAN, tiles.shape[1] - first), basis, first, lines)
        _drain(lines, out, t * LANES)


@kernel
def tiled_pulls(
    tiles: Array, codes: Array, basis: Array, measure: bool, up: Array, down: Array
) -> float:
    """``kl_ratios`` at codes @ basis.T: fill ``up`` with the ratios times the basis, and add up the
    terms. If ``down`` has rows, use ``burg_ratios``, and fill it from the inverse means."""
    room = aligned(3 * basis.shape[1], LANES), aligned(3, _SPAN * LANES)
    return _pulls((tiles, codes, basis, up, down, *room), measure)


@inner
def _pulls(arrays: tuple[Array, ...], measure: bool) -> float:
    tiles, codes, basis, up, down, work, spans = borrowed(arrays)
    (d, k), total = basis.shape, 0.0
    w, ups, downs = work[:k], work[k : 2 * k], work[2 * k :]
    means, ratios, terms = spans[0], spans[1], spans[2]
    for t in range(len(tiles)):
        _fill(w, codes, t * LANES)
        entries = tiles[t].ravel()
        for first in range(0, d, _SPAN):
            size = min(_SPAN, tiles.shape[1] - first)
            x, wanted = entries[first * LANES : (first + size) * LANES], size * LANES * measure
            _set_means(w, size, basis, first, means)
            if len(down):
                burg_ratios(x, means, ratios, terms[:wanted])
                _add_product(means, size, basis, first, downs)
            else:
                kl_ratios(x, means, ratios, terms[:wanted])
            _add_product(ratios, size, basis, first, ups)
            for p in range(wanted):
                total += terms[p]
        _drain(ups, up, t * LANES)
        _drain(downs, down, t * LANES)
    return total


@kernel(inline="always")
def _set_means(w: Array, size: int, basis: Array, first: int, means: Array) -> None:
    for j in range(0, size, 4):
        j0, j1, j2, j3 = _group(first + j, len(basis) - 1)
        m0 = m1 = m2 = m3 = spread(0.0)
        for c in range(len(w)):
            code = load(w, c)
            m0, m1 = m0 + code * spread(basis[j0, c]), m1 + code * spread(basis[j1, c])
            m2, m3 = m2 + code * spread(basis[j2, c]), m3 + code * spread(basis[j3, c])
        store(means, j, m0)
        store(means, j + 1, m1)
        store(means, j + 2, m2)
        store(means, j + 3, m3)


@kernel(inline="always")
def _add_product(entries: Array, size: int, basis: Array, first: int, sums: Array) -> None:
    for j in range(0, size, 4):
        j0, j1, j2, j3 = _group(first + j, len(basis) - 1)
        e0, e1 = load(entries, j), load(entries, j + 1)
        e2, e3 = load(entries, j + 2), load(entries, j + 3)
        for c in range(len(sums)):
            half = load(sums, c) + e0 * spread(basis[j0, c]) + e1 * spread(basis[j1, c])
            store(sums, c, half + e2 * spread(basis[j2, c]) + e3 * spread(basis[j3, c]))


@kernel(inline="always")
def _fill(lines: Array, rows: Array, first: int) -> None:
    """Transpose some rows into ``lines``. Past the last row, the lanes keep what they held."""
    for i in range(min(lines.shape[1], len(rows) - first)):
        for c in range(len(lines)):
            lines[c, i] = rows[np.uint64(first + i), c]


@kernel(inline="always")
def _drain(lines: Array, rows: Array, first: int) -> None:
    """The reverse of ``_fill``, which leaves ``lines`` zero."""
    for i in range(min(lines.shape[1], len(rows) - first)):
        for c in range(len(lines)):
            rows[np.uint64(first + i), c] = lines[c, i]
    for line in range(lines.size // LANES):
        store(lines, line, spread(0.0))


@kernel
def multiply(codes: Array, up: Array, down: Array, l1: float, l2: float) -> float:
    """The multiplicative update, in place of ``up``: the w with l2·w² + (down + l1)·w = codes·up.

    ``down`` has one row for each row of codes, or one for all. Return Σ codes·down.
    """
    (n, k), mass = codes.shape, 0.0
    pushes = down.ravel() if len(down) == n else _repeated(down[0], 4 * LANES)
    for first in range(0, n * k, len(pushes)):
        old, new = codes.ravel()[first:], up.ravel()[first:]
        for p in range(min(len(pushes), len(old))):
            pull, push = old[p] * new[p], pushes[p] + l1
            if l2 > 0:
                push = (push + np.sqrt(push * push + 4 * l2 * pull)) / 2
            new[p] = pull / push if push > 0 else 0.0
            mass += old[p] * pushes[p]
    for i in range(n):
        least = FLOOR * _row_sum(up, i)
        for c in range(k):
            up[i, c] = max(up[i, c], least)
    return mass


@kernel
def column_sums(rows: Array) -> Array:
    sums = np.zeros(rows.shape[1])
    for i in range(len(rows)):
        for c in range(len(sums)):
            sums[c] += rows[i, c]
    return sums


@kernel(inline="always")
def _repeated(row: Array, times: int) -> Array:
    out = np.empty((times, len(row)))
    for i in range(times):
        for c in range(len(row)):
            out[i, c] = row[c]
    return out.ravel()


@kernel(inline="always")
def _row_sum(rows: Array, i: int) -> float:
    total = 0.0
    for c in range(rows.shape[1]):
        total += rows[i, c]
    return total


@kernel
def extrapolate(new: Array, old: Array, momentum: float, geometric: bool, out: Array) -> None:
    """Carry on past ``new``: by a share of the difference, or by about (new/old)^momentum.

    A tiny code that has begun to grow would take hundreds of multiplications to matter again, so it
    is given eight more at once.
    """
    after, before, ahead = new.ravel(), old.ravel(), out.ravel()
    if not geometric:
        for p in range(len(ahead)):
            ahead[p] = max(after[p] + momentum * (after[p] - before[p]), 0.0)
        return
    for i in range(len(new)):
        tiny = _TINY * _row_sum(new, i)
        for c in range(new.shape[1]):
            out[i, c] = tiny
    for p in range(len(ahead)):
        now, then, tiny = after[p], before[p], ahead[p]
        lead, total = momentum * (now - then), now + then
        leap = now * ((total + lead) / (total - lead)) if total > 0 else 0.0
        hurried = min(tiny, leap * (now / then) ** 8) if now > 1.01 * then else 0.0
        ahead[p] = max(leap, hurried)


@kernel
def coordinate_sweeps(
    codes: Array, gram: Array, target: Array, l1: float, l2: float, sweeps: int, out: Array
) -> float:
    """Lower w·gram·w/2 − target·w plus the penalty over w ≥ 0, a coordinate at a time, in each row.

    Return the sum of that, without the penalty, at ``codes``.
    """
    (n, k), zero, total = codes.shape, spread(0.0), spread(0.0)
    work = aligned(2 * k, 2 * LANES)  # Two lines of rows hide each other's latency.
    w, t = work[:k], work[k:]
    for first in range(0, n, 2 * LANES):
        _fill(w, codes, first)
        _fill(t, target, first)
        for sweep in range(sweeps + 1):  # The first only measures.
            for c in range(k):
                a, b = load(t, 2 * c), load(t, 2 * c + 1)
                for e in range(k):
                    coupling = spread(gram[c, e] / 2 if sweep == 0 else gram[c, e] * (e != c))
                    a, b = a - coupling * load(w, 2 * e), b - coupling * load(w, 2 * e + 1)
                if sweep == 0:
                    total = total - a * load(w, 2 * c) - b * load(w, 2 * c + 1)
                elif gram[c, c] + l2 > 0:
                    scale = spread(1 / (gram[c, c] + l2))
                    a, b = (a - spread(l1)) * scale, (b - spread(l1)) * scale
                    store(w, 2 * c, if_less(a, zero, zero, a))
                    store(w, 2 * c + 1, if_less(b, zero, zero, b))
        _drain(w, out, first)
    store(w, 0, total)
    return _row_sum(w, 0)
