"""A status line for long fits."""

import sys
import time
from typing import Any, Self

lazy from rich.console import Console
lazy from rich.text import Text

_PATIENCE = 1.0  # Seconds before a fit counts as long.
_REFRESH = 0.2


class Progress:
    """Reports on standard error.

    With ``verbose=None``, a fit that lasts over a second shows one line on a terminal and clears it
    afterwards. ``True`` prints lines that stay, wherever standard error goes. ``False`` is silent.
    """

    def __init__(self, title: str = "", verbose: bool | int | None = False) -> None:
        self.title, self.stage, self._verbose = title, "", verbose
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._active = on_terminal if verbose is None else bool(verbose)
        self._due = time.monotonic() + (0.0 if verbose else _PATIENCE)
        self._status: Any = None

    def update(self, iteration: int, objective: float | None = None) -> None:
        if not self._active or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _REFRESH
        reached = "" if objective is None else f"objective {objective:.10g}"
        parts = [self.title, self.stage, f"iteration {iteration}", reached]
        line = ", ".join(filter(None, parts))
        if self._verbose:
            print(line, file=sys.stderr)
            return
        if self._status is None:
            self._status = Console(stderr=True).status("")
            self._status.start()
        self._status.update(Text(line))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._status is not None:
            self._status.stop()
        # Numba turns a Ctrl-C that falls while it hands back an array into a SystemError.
        while isinstance(error, SystemError):
            if isinstance(error := error.__cause__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
