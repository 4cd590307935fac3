"""Families and divergences as they are typed: ``poisson``, ``gamma:shape=2``, ``beta:0.5``."""

import inspect
import re
from typing import Any

import expfam_bregman as eb
lazy from expfam_bregman.cli.table import Table
lazy from expfam_bregman.families.registry import DIVERGENCES, FAMILIES

_MOST_COMPONENTS = 100
_SPEC = r"[\w -]+(?::.*)?"


def parse(spec: str) -> tuple[str, dict[str, Any]]:
    """The name and the options. A value without a key goes to the first parameter.

    >>> parse("Negative-Binomial:4"), parse("gaussian:covariance=diag")
    (('negative_binomial', {'size': 4}), ('gaussian', {'covariance': 'diag'}))
    """
    name, _, rest = spec.partition(":")
    name = re.sub("[ -]", "_", name.strip().lower())
    maker: Any = {**FAMILIES, **DIVERGENCES}.get(name)
    keys = list(inspect.signature(maker).parameters) if maker else []
    if "matrix" in keys:
        raise ValueError(
            f"The {name} divergence takes a matrix, so it is available only in Python."
        )
    options = {}
    for option in filter(None, rest.split(",")):
        key, _, value = option.rpartition("=")
        options[key.strip() or (keys or ["option"])[0]] = _value(value.strip())
    return name, options


def _value(text: str) -> Any:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def family_from(spec: str) -> Any:
    name, options = parse(spec)
    return eb.family(name, **options)


def families_from(texts: list[str]) -> list[Any]:
    """Families between commas. A comma before ``key=`` goes on with one family's options."""
    return [family_from(spec) for text in texts for spec in re.split(r",(?!\w+=)", text)]


def divergence_from(spec: str) -> Any:
    name, options = parse(spec)
    return eb.divergence(name, **options)


def counts_from(texts: list[str]) -> list[int]:
    """Numbers of components, from lists such as ``1-3,5``."""
    counts: set[int] = set()
    for text in ",".join(texts).split(","):
        low, _, high = (piece.strip() for piece in text.partition("-"))
        ends = [int(end) if end.isdecimal() else 0 for end in (low, high if "-" in text else low)]
        if not 1 <= ends[0] <= ends[1] <= _MOST_COMPONENTS:
            raise ValueError(
                f"--components takes numbers from 1 to {_MOST_COMPONENTS}, as in 1-3,5; "
                f"got {text!r}."
            )
        counts.update(range(ends[0], ends[1] + 1))
    return sorted(counts)


def family_for(specs: list[str], table: Table) -> Any:
    """The family of a table, from specs such as ``poisson`` and ``age,income=gaussian:diag``.

    Columns that no spec names are categorical if they hold labels. The others take the spec
    without columns, or else a Gaussian.
    """
    general = [spec for spec in specs if re.fullmatch(_SPEC, spec)]
    if len(general) > 1:
        raise ValueError(f"Say which columns each --family is for, as in a,b={general[1]}.")
    parts, free = [], dict(table.frame.dtypes)
    folded = {name.casefold(): name for name in free}
    for spec in specs:
        if spec in general:
            continue
        if not (match := re.fullmatch(f"(.+?)=({_SPEC})", spec)):
            raise ValueError(f"--family takes NAME or COLUMNS=NAME; got {spec!r}.")
        names = [match[1]] if match[1] in free else [name.strip() for name in match[1].split(",")]
        names = [name if name in free else folded.get(name.casefold(), name) for name in names]
        for name in names:
            if free.pop(name, None) is None:
                raise ValueError(f"--family names {name!r}, which is not a column left to model.")
        parts.append((family_from(match[2]), names))
    rest = family_from(general[0] if general else "gaussian")
    labels = [name for name, kind in free.items() if kind == "category" or rest == eb.Categorical()]
    numbers = [name for name in free if name not in labels]
    if general and labels and not numbers and not parts and rest != eb.Categorical():
        raise ValueError(f"The {rest.name} family needs numbers, and {labels[0]!r} holds labels.")
    parts += [part for part in [(rest, numbers), (eb.Categorical(), labels)] if part[1]]
    return parts[0][0] if len(parts) == 1 else eb.Product(parts)
