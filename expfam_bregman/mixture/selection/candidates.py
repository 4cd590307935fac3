"""The models worth fitting: which families each column allows, and ways to combine them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from expfam_bregman._types import Array
from expfam_bregman.engine.survey import Survey
from expfam_bregman.families import registry
from expfam_bregman.families.base import Family
from expfam_bregman.families.product import Product
from expfam_bregman.mixture.selection.variables import Variables


@dataclass(frozen=True)
class Candidate:
    """A family for some columns each. ``guessed`` families had a setting read off the data."""

    parts: tuple[tuple[Family, tuple[int, ...]], ...]
    guessed: frozenset[Family] = frozenset()

    @classmethod
    def of(cls, by_column: Sequence[Family], guessed: Iterable[Family] = ()) -> Candidate:
        groups: dict[Family, list[int]] = {}
        for j, family in enumerate(by_column):
            groups.setdefault(family, []).append(j)
        parts = tuple((family, tuple(at)) for family, at in groups.items())
        return cls(parts, frozenset(guessed) & frozenset(groups))

    @property
    def by_column(self) -> list[Family]:
        owners = {j: family for family, at in self.parts for j in at}
        return [owners[j] for j in sorted(owners)]

    @property
    def name(self) -> str:
        return " + ".join(sorted({family.name for family, _ in self.parts}))

    @property
    def given_totals(self) -> frozenset[tuple[int, ...]]:
        """The groups of columns whose totals it takes as given."""
        return frozenset(at for family, at in self.parts if family.given_total)

    def family(self, variables: Variables) -> Family:
        """A plain family if one takes the whole table, and otherwise a product."""
        columns = variables.columns
        is_whole = len(columns) + len({name for _, name in columns.roles}) == len(columns.labels)
        if len(self.parts) == 1 and is_whole:
            return self.parts[0][0]
        names = columns.names
        return Product((family, [names[j] for j in at]) for family, at in self.parts)


def settings(family: Family) -> str:
    """What tells a family from others of its name, such as "diag" or "n_trials=12"."""
    if family.name not in registry.FAMILIES or not is_dataclass(family):
        return ""
    values = [(f.name, getattr(family, f.name), f.default) for f in fields(family)]
    shown = [(name, value) for name, value, default in values if value != default]
    return ", ".join(v if isinstance(v, str) else f"{name}={v:.12g}" for name, v in shown)


class Menu:
    """The families that each column allows. ``asked`` is the user's list, or None for all."""

    def __init__(self, variables: Variables, asked: Sequence[Family] | None) -> None:
        self.variables, self.asked = variables, asked
        everything = [make() for make in registry.FAMILIES.values()]
        plain = everything if asked is None else [f for f in asked if not isinstance(f, Product)]
        if (
            plain
            and not any(family.takes_labels for family in plain)
            and variables.are_labels.any()
        ):
            self._for_labels = [family for family in everything if family.takes_labels]
        else:
            self._for_labels = []
        self.allowed = {f: self._columns_for(f) for f in plain if f.normalized}
        self.allowed |= dict.fromkeys(self._for_labels, variables.are_labels)
        if asked is None:
            self._narrow()
        self._fix_censoring()

    def _columns_for(self, family: Family) -> Array:
        variables, survey = self.variables, self.variables.survey
        if family.takes_labels:
            return variables.are_labels | variables.may_be_codes | (self.asked is not None)
        fits = family.support.contains(survey.low) & family.support.contains(survey.high)
        fits &= ~variables.are_labels & ~(family.discrete & (survey.fractional > 0))
        if family.given_total:
            return fits & (fits.sum() > 1) & (not survey.missing[fits].any() or bool(self.asked))
        if survey.extras.keys() & set(family.extras):
            for j in np.flatnonzero(fits).tolist():
                fits[j] = self.objection(family, j) is None
        return fits

    def objection(self, family: Family, j: int) -> str | None:
        """Why a family refuses a column, in its own words."""
        variables = self.variables
        block, name = variables.sample.columns([j]), variables.columns.names[j]
        try:
            family.check(block, Survey.of(block), [name])
        except ValueError as error:
            return str(error)
        return None

    def _narrow(self) -> None:
        """Keep the choices that can differ in likelihood and can be compared."""
        variables, survey = self.variables, self.variables.survey
        # With two values, one probability says all. Off a grid, codes have no rival masses.
        settled = (variables.n_values <= 2) | (variables.may_be_codes & (variables.steps == 0))
        binary = (survey.low == 0) & (survey.high == 1) & (survey.fractional == 0)
        settled = (settled & variables.may_be_codes) | binary
        for family, fits in self.allowed.items():
            if family.takes_labels:
                fits &= ~binary | variables.are_labels
            elif not (family.given_total or (family.discrete and self.uses_extras(family))):
                fits &= ~settled | (binary & family.discrete & (family.support.high == 1))
            if family.support.closed_low and not (family.discrete or self.uses_extras(family)):
                # Rounded to reach its own lower end, a density only mimics a family of counts.
                fits &= (survey.low > family.support.low) | (survey.fractional > 0)

    def _fix_censoring(self) -> None:
        """A survival probability is no density, so all candidates must censor the same column."""
        takers = [fits for family, fits in self.allowed.items() if "censored" in family.extras]
        if "censored" not in self.variables.survey.extras or not takers:
            return
        times = np.any(takers, axis=0)
        if times.sum() > 1 and len(self.allowed) > len(takers) + len(self._for_labels):
            names = [self.variables.columns.names[j] for j in np.flatnonzero(times)]
            raise ValueError(
                f"Any of the columns {names} could be the censored time. Say which with "
                "families=Product([('exponential', [name]), ...])."
            )
        for family, fits in self.allowed.items():
            if "censored" not in family.extras:
                self.allowed[family] = fits & ~times

    def uses_extras(self, family: Family) -> bool:
        return bool(self.variables.survey.extras.keys() & set(family.extras))

    def options(self, j: int) -> list[Family]:
        """The families that can take a column by itself."""
        return [f for f, fits in self.allowed.items() if fits[j] and not f.given_total]

    def candidates(self) -> tuple[list[Candidate], list[str]]:
        """Each family on every column that allows it, and why any that was asked for is absent."""
        variables, notes = self.variables, []
        found: list[Candidate] = []
        n_columns = len(variables.columns)
        for family, fits in self.allowed.items():
            if family in self._for_labels:
                continue
            by_column = [family if fits[j] else self._stand_in(j) for j in range(n_columns)]
            if fits.any() and None not in by_column:
                found += self.completed(by_column, varied=family)
            elif self.asked is not None:
                notes.append(self._why_not(family, fits))
        for family in self.asked or ():
            if isinstance(family, Product):
                found.append(Candidate(tuple(family.split(variables.columns))))
        usable = [c for c in dict.fromkeys(found) if not self.unused_extras(c)]
        for candidate in found if self.asked is not None or not usable else ():
            if unused := self.unused_extras(candidate):
                notes.append(f"The {candidate.name} family takes no {unused.pop()}.")
        if not usable and self.asked is None:
            takers = [family for family in self.allowed if self.uses_extras(family)]
            notes = [self._why_not(f, self.allowed[f]) for f in takers or list(self.allowed)[:1]]
        return usable, list(dict.fromkeys(notes))

    def _stand_in(self, j: int) -> Any:
        """For a column that a family cannot take: labels if it may be, else the first that can."""
        options = self.options(j)
        if self.asked is None:
            options.sort(key=lambda family: not family.takes_labels)
        return options[0] if options else None

    def _why_not(self, family: Family, fits: Array) -> str:
        numeric = np.flatnonzero(~fits & ~self.variables.are_labels)
        objections = (self.objection(family, j) for j in numeric.tolist())
        return next(filter(None, objections), f"The {family.name} family cannot model this table.")

    def unused_extras(self, candidate: Candidate) -> set[str]:
        taken = {name for family, _ in candidate.parts for name in family.extras}
        return self.variables.survey.extras.keys() - taken

    def completed(
        self, by_column: Sequence[Family], guessed: Iterable[Family] = (), varied: Any = None
    ) -> list[Candidate]:
        """The candidates that these families stand for, once their open settings are filled in.

        Every variant of ``varied`` is listed, and by default of each family.
        """
        rough = Candidate.of(by_column, guessed)
        found = [rough]
        for i, (family, at) in enumerate(rough.parts):
            survey = self.variables.survey.columns(at)
            guesses = family.guesses(survey)[:1]
            forms = guesses or ([family] if self.asked is not None else family.variants(survey))
            forms = forms if varied in (None, family) else forms[:1]
            found = [
                replace(
                    c,
                    parts=(*c.parts[:i], (form, at), *c.parts[i + 1 :]),
                    guessed=c.guessed | frozenset(guesses),
                )
                for c in found
                for form in forms
            ]
        return found


def listed_columns(asked: Sequence[Family], labels: tuple[Any, ...]) -> Mapping[int, bool] | None:
    """The positions that products among the families list, and which are labels to them all."""
    choices = [f.choose(labels, range(len(labels))) for f in asked if isinstance(f, Product)]
    if any(choice.keys() != choices[0].keys() for choice in choices):
        raise ValueError("Likelihoods compare only if every Product lists the same columns.")
    return {i: all(choice[i] for choice in choices) for i in choices[0]} if choices else None


def recording_steps(variables: Variables, candidates: Sequence[Candidate]) -> Array:
    """Each column's interval over which to integrate densities: zero if none meets a mass."""
    discrete = np.array([[family.discrete for family in c.by_column] for c in candidates])
    contested = discrete.any(axis=0) & ~discrete.all(axis=0)
    if (clash := contested & (variables.steps == 0)).any():
        raise ValueError(
            f"Column {variables.columns.names[clash.argmax()]!r} is not recorded on a grid, so a "
            "density for it cannot be compared with a mass function. Ask for only one kind."
        )
    return np.where(contested, variables.steps, 0.0)
