"""The classes that a model file may name."""

import dataclasses
import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

import expfam_bregman as eb

_FOLDERS = ("convex", "engine", "families", "mixture", "latent", "factor", "metric")


def name_of(kind: type) -> str | None:
    """The name of a class in a file, or None if files may not hold it.

    A public class goes by its public name, so that moving it breaks no file.
    """
    module = kind.__module__.removeprefix(f"{eb.__name__}.")
    if module == kind.__module__ or module not in _modules() or not _is_plain_state(kind):
        return None
    if kind.__name__ in dir(eb) and getattr(eb, kind.__name__) is kind:
        return kind.__name__
    return f"{module}.{kind.__name__}" if kind.__name__ == kind.__qualname__ else None


@cache
def class_named(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    kind = None
    if module in _modules():
        kind = vars(import_module(f"{eb.__name__}.{module}")).get(attribute)
    elif name in dir(eb):
        kind = getattr(eb, name)
    if not isinstance(kind, type) or name_of(kind) is None:
        raise ValueError(f"{name!r} is not a class that version {eb.__version__} can load")
    return kind


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_plain_state(kind: Any) -> bool:
    frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[union-attr]
    return frozen or is_named_tuple(kind) or issubclass(kind, BaseEstimator)


@cache
def _modules() -> frozenset[str]:
    """The modules in ``_FOLDERS``, listed without importing them."""

    def walk(package: str) -> list[str]:
        names = [package]
        for module in pkgutil.iter_modules([str(Path(eb.__path__[0], *package.split(".")))]):
            name = f"{package}.{module.name}"
            names += walk(name) if module.ispkg else [name]
        return names

    return frozenset(name for folder in _FOLDERS for name in walk(folder))
