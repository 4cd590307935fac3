"""Which columns of a table a model reads. Every family imports this, so it needs no pandas."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

UNSEEN = -1.0  # The code of a category that the fitted table did not hold.


@lru_cache(maxsize=4)
def numbered(n_columns: int) -> tuple[int, ...]:
    """The labels of an array. Tables of one width share them, which makes comparing them quick."""
    return tuple(range(n_columns))


def is_numbered(labels: tuple[Any, ...]) -> bool:
    """Whether these are an array's labels, found without a look at each. A copy counts as not."""
    return bool(labels) and isinstance(labels[0], int) and labels is numbered(len(labels))


def at(labels: tuple[Any, ...], positions: tuple[int, ...]) -> tuple[Any, ...]:
    return positions if is_numbered(labels) else tuple(labels[i] for i in positions)


def _any_text(labels: tuple[Any, ...]) -> bool:
    return not is_numbered(labels) and any(isinstance(label, str) for label in labels)


def any_coded(levels: tuple[Any, ...]) -> bool:
    return levels.count(None) < len(levels)


@dataclass(frozen=True)
class Columns:
    """The modelled columns: their ``positions`` among the table's ``labels``, and their levels.

    The labels of an array are its column numbers. ``levels`` is None for a numeric column.
    ``roles`` pairs an argument such as "exposure" with the column that was named for it.
    """

    labels: tuple[Any, ...]
    positions: tuple[int, ...]
    levels: tuple[tuple[Any, ...] | None, ...]
    roles: tuple[tuple[str, str], ...] = ()

    @property
    def names(self) -> tuple[Any, ...]:
        return at(self.labels, self.positions)

    @property
    def mean_names(self) -> list[str]:
        """A name for each numeric column, and for each level of a categorical one."""
        return [
            str(name) if levels is None else f"{name}={level}"
            for name, levels in zip(self.names, self.levels, strict=True)
            for level in levels or [None]
        ]

    @property
    def named(self) -> bool:
        return _any_text(self.labels)

    @property
    def coded(self) -> bool:
        return any_coded(self.levels)

    def __len__(self) -> int:
        return len(self.positions)

    def subset(self, indices: tuple[int, ...]) -> Columns:
        positions = tuple(self.positions[i] for i in indices)
        return Columns(self.labels, positions, tuple(self.levels[i] for i in indices))

    def find(self, labels: tuple[Any, ...], user: str) -> tuple[int, ...]:
        """Where these columns are in another table: by name if both have names, else by place."""
        if _any_text(labels) and self.named:
            places = {label: i for i, label in enumerate(labels)}
            if absent := [name for name in self.names if name not in places]:
                raise ValueError(f"X lacks the columns {absent}, on which {user} was fitted.")
            return tuple(places[name] for name in self.names)
        if len(labels) != len(self.labels):
            raise ValueError(
                f"X has {len(labels)} features, but {user} is expecting {len(self.labels)} "
                "features as input."
            )
        return self.positions
