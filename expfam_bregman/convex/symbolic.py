"""From SymPy expressions to formulas: differentiate, and invert the gradient where that is easy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy
from sympy.codegen.rewriting import expm1_opt, log1p_opt, optimize

from expfam_bregman._types import Array
from expfam_bregman.convex.formula import NUMPY, Formula, Symbolic, on_array
from expfam_bregman.convex.interval import Interval

X = sympy.Symbol("{x}", real=True)
_MEAN = sympy.Symbol("mean", real=True)
_SMALL = 60  # SymPy's rewriting is only quick on expressions with fewer operations.


def in_x(expression: Any, what: str) -> sympy.Expr:
    """The expression in our variable. Text is refused, because SymPy would run it as code."""
    try:
        expression = sympy.sympify(expression, strict=True)
    except sympy.SympifyError:
        raise ValueError(f"{what} must be a SymPy expression, got {expression!r}.") from None
    if len(symbols := expression.free_symbols) > 1:
        names = ", ".join(sorted(map(str, symbols)))
        raise ValueError(f"{what} must have one variable, but has {names}. Substitute numbers.")
    return expression.subs(dict.fromkeys(symbols, X))


def to_formula(expression: sympy.Expr) -> Formula:
    """Plain data, in the forms that keep their digits."""
    expression = expression.replace(sympy.binomial, lambda n, k: _choose(n, k))
    expression = expression.rewrite(sympy.factorial, sympy.gamma)
    if expression.has(sympy.gamma):
        expression = sympy.expand_log(expression, force=True)
        expression = expression.replace(
            lambda e: isinstance(e, sympy.log) and isinstance(e.args[0], sympy.gamma),
            lambda e: sympy.loggamma(e.args[0].args[0]),
        )
    return _tree(optimize(expression, [log1p_opt, expm1_opt]))


def _choose(n: sympy.Expr, k: sympy.Expr) -> sympy.Expr:
    return sympy.gamma(n + 1) / sympy.gamma(k + 1) / sympy.gamma(n - k + 1)


def _tree(expression: sympy.Expr) -> Formula:
    name, arguments = type(expression).__name__, expression.args
    if expression == X:
        return "x"
    if expression.is_number:
        if not expression.is_extended_real:
            raise ValueError(f"The expression holds {expression}, which is not a real number.")
        return float(expression)
    if name == "log1p" and isinstance(arguments[0], sympy.exp):
        name, arguments = "softplus", arguments[0].args
    if name not in NUMPY:
        known = ", ".join(sorted(n for n in NUMPY if n.islower()))
        raise ValueError(f"The function {name} is not supported. Use arithmetic and {known}.")
    return (name, *map(_tree, arguments))


def legendre_function(expression: sympy.Expr, domain: Interval) -> Symbolic:
    """The function of ``X``, once it has proved finite and strictly convex on a grid."""
    slope = sympy.diff(expression, X)
    curvature = _tidy(sympy.diff(slope, X))
    derivatives = to_formula(expression), to_formula(_tidy(slope)), to_formula(curvature)
    grid = _grid(domain)
    values, slopes, curvatures = (on_array(formula, grid) for formula in derivatives)
    if not (finite := np.isfinite(values + slopes)).all():
        raise ValueError(f"The cumulant is not finite at {grid[~finite][0]:g}. Check its domain.")
    if not (convex := curvatures > 0).all() or not (np.diff(slopes) >= 0).all():
        raise ValueError(f"The cumulant is not strictly convex at {grid[convex.argmin()]:g}.")
    for candidate in _inverses(slope, domain):
        inverse = candidate.subs(_MEAN, X)
        # An inverse has branches, and only the numbers tell which one belongs to this domain.
        if not inverse.has(sympy.I) and np.allclose(
            on_array(formula := to_formula(inverse), slopes), grid, rtol=1e-7, atol=1e-7
        ):
            conjugate = X * inverse - expression.subs(X, inverse)
            texts = (
                _text(expression),
                *(_plain(e, bool(slopes.min() > 0)) for e in (conjugate, inverse)),
            )
            return Symbolic(derivatives, formula, texts, domain)
    return Symbolic(derivatives, None, (_text(expression),), domain)


def _tidy(expression: sympy.Expr) -> sympy.Expr:
    """The factored form if that is no longer, since sums of fractions tend to cancel."""
    if (size := sympy.count_ops(expression)) > _SMALL or expression.has(sympy.Float):
        return expression
    factored = sympy.factor(expression, deep=True)
    return factored if sympy.count_ops(factored) <= size else expression


def _plain(expression: sympy.Expr, positive: bool) -> str:
    """The shortest of a few spellings."""
    if sympy.count_ops(expression) > _SMALL:
        return _text(expression)
    expression = expression.subs(X, sympy.Symbol(X.name, positive=True) if positive else X)
    inner = expression.replace(sympy.log, lambda argument: sympy.log(sympy.together(argument)))
    spellings = sympy.expand(inner), sympy.expand_log(inner), _tidy(inner), expression
    return _text(min(spellings, key=sympy.count_ops))


def _text(expression: sympy.Expr) -> str:
    return str(expression).replace("**", "^").replace("*", "·").replace("-", "−")


def _grid(domain: Interval) -> Array:
    if np.isfinite(domain.high - domain.low):
        return np.linspace(domain.low, domain.high, 26)[1:-1]
    steps = np.geomspace(0.02, 3, 12)
    if np.isfinite(domain.low):
        return domain.low + steps
    return domain.high - steps[::-1] if np.isfinite(domain.high) else np.r_[-steps[::-1], steps]


def _inverses(slope: sympy.Expr, domain: Interval) -> Iterator[sympy.Expr]:
    """Candidates for θ(mean). Unlike ``sympy.solve``, this never searches, so it cannot hang."""
    u, sign = sympy.Dummy(positive=True), -1 if domain.high <= 0 else 1
    # Knowing the sign lets SymPy merge powers of the variable.
    signed = slope.subs(X, sign * u).subs(u, X) if domain.high <= 0 or domain.low >= 0 else slope
    signed = signed.subs(sympy.sin(X) / sympy.cos(X), sympy.tan(X))
    yield from (sign * root for root in _peeled(signed, _MEAN))
    for inner, outer in (X, lambda root: root), (sympy.exp(X), sympy.log):
        rational = slope.rewrite(sympy.exp).subs(inner, u) if inner != X else slope.subs(X, u)
        if rational.has(X) or sympy.count_ops(rational) > _SMALL:
            continue
        if rational.is_rational_function(u) and all(
            abs(power.exp) <= 4 for power in rational.atoms(sympy.Pow)
        ):
            numerator, denominator = sympy.fraction(sympy.cancel(rational))
            equation = sympy.Poly(numerator - _MEAN * denominator, u)
            if equation.degree() <= 2:
                yield from map(outer, sympy.roots(equation))


def _peeled(left: sympy.Expr, right: sympy.Expr) -> Iterator[sympy.Expr]:
    """Undo the operations of ``left`` from the outside in, while one branch holds the variable."""
    if left == X:
        yield right
    elif left.is_Add or left.is_Mul:
        constant, rest = left.as_independent(X, as_Add=left.is_Add)
        if rest != left:
            yield from _peeled(rest, right - constant if left.is_Add else right / constant)
    elif left.is_Pow and not left.exp.has(X):
        for sign in 1, -1:
            yield from _peeled(left.base, sign * (sign * right) ** (1 / left.exp))
    elif len(left.args) == 1 and hasattr(left, "inverse") and left.inverse():
        yield from _peeled(left.args[0], left.inverse()(right))
