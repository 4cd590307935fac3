"""The ``cocluster`` and ``factorize`` commands, which read matrix files as well as tables."""

import dataclasses
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np
lazy import pandas as pd

import expfam_bregman as eb
from expfam_bregman.cli import options, output, specs
from expfam_bregman.cli.options import (
    AsJson,
    DivergenceName,
    Jobs,
    Output,
    Plot,
    Save,
    Seed,
    Starts,
    Weights,
)
from expfam_bregman.cli.source import Source
lazy from expfam_bregman.cli.table import Table
lazy from expfam_bregman.cli.writing import write_rows
lazy from expfam_bregman.factor.files import read_matrix_file

_MATRIX_FILE = re.compile(r"\.(npz|(mtx|mm)(\.gz|\.bz2)?)$", re.IGNORECASE)
_SHOWN = 8  # Columns that are listed for a cluster or a component.

ColumnOutput = Annotated[
    Path | None,
    typer.Option(
        "--column-output",
        callback=options.destination(*options.TABLE_SUFFIXES),
        help="Write the result for each column: CSV, TSV, Parquet or xlsx.",
    ),
]
MaxIter = Annotated[int, typer.Option("--max-iter", min=1, help="Most iterations of a start.")]


# Spelled out in the dataclass, this would import pandas for --help.
type _Origin = Table | None


@dataclass(frozen=True)
class _Input:
    """A matrix, and the table that it came from, if any."""

    X: Any
    table: _Origin = None

    @classmethod
    def read(cls, source: Source, weights: str | None = None) -> _Input:
        if not _MATRIX_FILE.search(source.file.name):
            table = source.read(weights, numeric=True)
            return cls(table.frame, table)
        fields = dataclasses.fields(source)[1:]
        given = [f.name for f in fields if getattr(source, f.name) not in (f.default, [])]
        if given or weights:
            option = (given or ["weights"])[0].replace("_", "-")
            raise ValueError(f"--{option} is for tables, and {source.file} is a matrix file.")
        return cls(read_matrix_file(source.file))

    @property
    def columns(self) -> list[Any]:
        return list(self.X.columns if self.table else range(self.X.shape[1]))

    def locating(self) -> AbstractContextManager[None]:
        return self.table.locating() if self.table else nullcontext()

    def write(self, rows: Path | None, by_row: Any, columns: Path | None, by_column: Any) -> None:
        if rows and self.table:
            self.table.write(lambda _: by_row, rows)
        elif rows:
            write_rows([pd.DataFrame({"row": range(self.X.shape[0]), **by_row})], rows)
        if columns:
            write_rows([pd.DataFrame({"column": self.columns, **by_column})], columns)

    def summary(self, model: Any) -> dict[str, Any]:
        return {
            "divergence": model.divergence_.name,
            "shape": self.X.shape,
            "columns": self.columns if self.table else None,
            "objective": model.objective_,
            "n_iter": model.n_iter_,
            "converged": model.converged_,
        }

    def facts(self, model: Any) -> dict[str, Any]:
        return {
            "Divergence": output.described(model.divergence_),
            "Matrix": "{:,} × {:,}".format(*self.X.shape),
            "Objective": f"{model.objective_:.10g}",
        }

    def listed(self, columns: Any) -> str:
        names = self.columns
        return ", ".join(str(names[j]) for j in columns[:_SHOWN]) + ", …" * (len(columns) > _SHOWN)


def cocluster(
    source: Source,
    n_clusters: Annotated[
        str,
        typer.Option(
            "--clusters", "-k", metavar="KxL", help="Row and column clusters, such as 3 or 4x2."
        ),
    ] = "3",
    divergence: DivergenceName = "kl",
    basis: Annotated[
        int,
        typer.Option(
            "--basis",
            min=1,
            max=6,
            help="The means to preserve. 2: of blocks. 5: of blocks, rows and columns.",
        ),
    ] = 5,
    weights: Weights = None,
    starts: Starts = None,
    max_iter: MaxIter = 300,
    seed: Seed = 0,
    jobs: Jobs = None,
    rows: Output = None,
    columns_output: ColumnOutput = None,
    plot: Plot = None,
    save: Save = None,
    as_json: AsJson = False,
) -> None:
    """Cluster the rows and columns of a table, a Matrix Market file or a .npz file."""
    if not (counts := re.fullmatch(r"(\d+)(?:\s*[xX×, ]\s*(\d+))?", n_clusters.strip())):
        raise ValueError(f"--clusters takes one number or two, as in 4x2; got {n_clusters!r}.")
    model = eb.BregmanCoclustering(
        (int(counts[1]), int(counts[2] or counts[1])),
        specs.divergence_from(divergence),
        basis,
        n_init=starts or "auto",
        max_iter=max_iter,
        random_state=seed,
        n_jobs=jobs,
    )
    data = _Input.read(source, weights)
    with data.locating():
        model.fit(data.X, sample_weight=data.table.extra(weights) if data.table else None)
    if save:
        eb.save(model, save)
    data.write(
        rows, {"cluster": model.row_labels_}, columns_output, {"cluster": model.column_labels_}
    )
    if plot:
        output.save_figure(eb.plots.coclusters(model, data.X), plot)
    if as_json:
        labels = {"row_labels": model.row_labels_, "column_labels": model.column_labels_}
        blocks = {"n_clusters": model.block_means_.shape, "block_means": model.block_means_}
        output.print_json({**data.summary(model), "basis": basis, **blocks, **labels})
        return
    k, count = model.block_means_.shape
    output.print_facts({**data.facts(model), "Basis": basis})
    output.say()
    output.heading("Mean of each block, by column cluster")
    sizes = {"row cluster": range(k), "rows": np.bincount(model.row_labels_, minlength=k)}
    output.print_table(pd.concat([pd.DataFrame(sizes), pd.DataFrame(model.block_means_)], axis=1))
    output.say()
    members = [np.flatnonzero(model.column_labels_ == c) for c in range(count)]
    output.print_facts(
        {
            f"Column cluster {c}": f"{len(m):,} columns: {data.listed(m)}"
            for c, m in enumerate(members)
        }
    )


def factorize(
    source: Source,
    n_components: Annotated[
        int, typer.Option("--components", "--rank", "-k", min=1, help="The rank.")
    ] = 2,
    divergence: DivergenceName = "kl",
    l1: Annotated[float, typer.Option("--l1", min=0, help="L1 penalty; 0.01 is mild.")] = 0.0,
    l2: Annotated[float, typer.Option("--l2", min=0, help="L2 penalty; 0.01 is mild.")] = 0.0,
    starts: Starts = None,
    max_iter: MaxIter = 1000,
    seed: Seed = 0,
    jobs: Jobs = None,
    rows: Output = None,
    columns_output: ColumnOutput = None,
    plot: Plot = None,
    save: Save = None,
    as_json: AsJson = False,
) -> None:
    """Find non-negative factors W·H of a table, a Matrix Market file or a .npz file."""
    model = eb.BregmanNMF(
        n_components,
        specs.divergence_from(divergence),
        l1=l1,
        l2=l2,
        n_init=starts or "auto",
        max_iter=max_iter,
        random_state=seed,
        n_jobs=jobs,
    )
    data = _Input.read(source)
    with data.locating():
        W, H = model.fit_transform(data.X), model.components_
    if save:
        eb.save(model, save)
    by_row, by_column = ({f"component_{c}": x for c, x in enumerate(F)} for F in (W.T, H))
    data.write(rows, by_row, columns_output, by_column)
    if plot:
        output.save_figure(eb.plots.components(model), plot)
    if as_json:
        factors = {"n_components": n_components, "codes": W, "components": H}
        output.print_json({**data.summary(model), **factors})
        return
    masses = W.sum(axis=0) * H.sum(axis=1)
    output.print_facts(data.facts(model))
    output.say()
    output.heading("Share of the reconstruction, and leading columns")
    for c, (share, h) in enumerate(zip(masses / (masses.sum() or 1), H, strict=True)):
        leading = (-h).argsort(kind="stable")[: (h > 1e-6 * h.max()).sum()]
        output.say(f"Component {c}  {share:6.1%}  {data.listed(leading)}")
