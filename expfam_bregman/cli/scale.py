"""The options for long fits: a cluster to run on, and a file to resume from."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from distributed import Client

from expfam_bregman.cli.options import destination
from expfam_bregman.cli.output import tell
from expfam_bregman.cli.source import Source
lazy from expfam_bregman.cli.large import as_dask_frame, open_large
lazy from expfam_bregman.cli.table import Table

_PANEL = "Large tables"
_PATIENCE = 10  # Seconds to wait for a scheduler.


@dataclass(frozen=True)
class Scale:
    scheduler: Annotated[
        str | None,
        typer.Option(
            "--scheduler",
            metavar="ADDRESS",
            rich_help_panel=_PANEL,
            help="Fit on this Dask cluster. Its workers read a Parquet table themselves.",
        ),
    ] = None
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            "--checkpoint",
            callback=destination(),
            rich_help_panel=_PANEL,
            help="Record progress in this file, and resume from it if it exists.",
        ),
    ] = None

    def read(
        self,
        source: Source,
        *extras: str | None,
        numeric: bool = False,
        expected: Collection[Any] | None = None,
    ) -> Table:
        """``source.read``, except that a large Parquet or .npy table stays on disk."""
        if source.is_binary:
            named = [name for name in extras if name is not None]
            if table := open_large(source, named, numeric, expected, bool(self.scheduler)):
                return table
        return source.read(*extras, numeric=numeric, expected=expected)

    @contextmanager
    def applied(self, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The arguments of a fit under these options, for as long as the cluster is connected."""
        arguments = {**arguments, "checkpoint": self.checkpoint}
        if not self.scheduler:
            yield arguments
            return
        if not find_spec("distributed"):
            raise ValueError("--scheduler needs Dask. Install expfam-bregman[dask].")
        try:
            client = Client(self.scheduler, timeout=_PATIENCE)
        except OSError:
            raise ValueError(f"No Dask scheduler answers at {self.scheduler}.") from None
        with client:
            if not client.nthreads():
                tell("note", f"Waiting for workers to join {self.scheduler}.")
            yield {**arguments, "X": as_dask_frame(arguments["X"])}
