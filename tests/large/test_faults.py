import _thread
import os
import signal
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import expfam_bregman as eb
from expfam_bregman.engine import memory
from expfam_bregman.engine.progress import Progress
from expfam_bregman.mixture.sweep import Plan

rng = np.random.default_rng(0)
X = rng.normal(size=(30_000, 2)) + 1.5 * rng.integers(0, 3, (30_000, 1))
COUNTS = pd.DataFrame({"a": rng.poisson(3, 30_000) * 1.0, "w": 1.0})
MODELS = {
    "Mixture": "eb.Mixture(3, random_state=0)",
    "BregmanKMeans": "eb.BregmanKMeans(7, random_state=0, tol=0)",
}


def on_iteration(monkeypatch, action, stage=None):
    """Call ``action(iteration)`` whenever a fit reports progress."""

    def update(progress, iteration, objective=None):
        if stage is None or progress.stage in stage:
            action(iteration)

    monkeypatch.setattr(Progress, "update", update)


def test_losing_a_worker_changes_nothing(client, monkeypatch):
    rows = da.from_array(X, (4000, -1))
    model = eb.Mixture(2, init=[[0, 0], [3, 3]])
    expected, killed = model.fit(rows).theta_, []

    def kill(iteration):
        if iteration == 2 and not killed:
            holder = max((held := client.has_what()), key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)

    on_iteration(monkeypatch, kill, ["polishing"])
    assert_array_equal(model.fit(rows).theta_, expected)
    client.wait_for_workers(2)
    assert len(killed) == 1
    assert killed[0] not in client.run(os.getpid).values()


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_killed_fit_resumes_to_the_same_result(tmp_path, monkeypatch, make):
    np.save(rows := tmp_path / "rows.npy", X)
    path = tmp_path / "fit.checkpoint"
    script = f"""
import os, signal, expfam_bregman as eb
from expfam_bregman.engine import blocks, checkpoint, progress, tables
tables.SMALL_MAP = blocks.HELD_BYTES = checkpoint.INTERVAL = 0
checkpoint._WRITING_SHARE = float("inf")
def update(self, iteration, objective):
    if self.stage in ("polishing", "all rows") and iteration == 5:
        os.kill(os.getpid(), signal.SIGKILL)
progress.Progress.update = update
{make}.fit({str(rows)!r}, checkpoint={str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    expected, steps = eval(make).fit(rows), []
    on_iteration(monkeypatch, steps.append, ["polishing", "all rows"])
    resumed = eval(make).fit(rows, checkpoint=path)
    for name in "theta_", "history_", "cluster_centers_", "objective_", "n_iter_", "n_starts_":
        assert_array_equal(getattr(resumed, name, 0), getattr(expected, name, 0))
    assert 0 < len(steps) <= expected.n_iter_ - 4


@pytest.mark.parametrize("after", [3, 10, 45])
def test_an_interrupted_search_resumes_without_a_seed(tmp_path, monkeypatch, after):
    steps, path = [], tmp_path / "fit.checkpoint"

    def interrupt(iteration):
        steps.append(iteration)
        if len(steps) == after:
            raise KeyboardInterrupt

    on_iteration(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        eb.Mixture(4).fit(X[:1000], checkpoint=path)
    resumed = eb.Mixture(4).fit(X[:1000], checkpoint=path)
    seed = int(str(np.load(path)["fit/seed"]))
    assert_array_equal(resumed.theta_, eb.Mixture(4, random_state=seed).fit(X[:1000]).theta_)


def test_a_selection_resumes(tmp_path):
    options = {"families": "gaussian", "n_components": [1, 2, 3], "random_state": 0}
    expected = eb.select(X[:900], **options).table
    for _ in range(2):
        table = eb.select(X[:900], **options, checkpoint=tmp_path / "fit").table
        pd.testing.assert_frame_equal(table, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [eb.Mixture, eb.BregmanKMeans])
def test_a_checkpoint_serves_only_its_own_fit(tmp_path, kind):
    rows, path, start = X[:500], tmp_path / "fit", {"init": X[:2]}
    assert not kind(2, **start, max_iter=2).fit(rows, checkpoint=path).converged_
    longer = kind(2, **start).fit(rows, checkpoint=path)
    assert_allclose(longer.objective_, kind(2, **start).fit(rows).objective_, rtol=1e-12)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="other data"):
        kind(2, **start).fit(X[1:501], checkpoint=path)
    with pytest.raises(ValueError, match="other settings"):
        kind(3).fit(rows, checkpoint=path)
    assert path.read_bytes() == content
    for damaged in content[:-40], b"x,y\n1,2\n", b"":
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is not a checkpoint"):
            kind(2, **start).fit(rows, checkpoint=path)
    with pytest.raises(ValueError, match="Cannot write the checkpoint"):
        kind(2).fit(rows, checkpoint=tmp_path / "absent" / "fit")


@pytest.fixture
def interruptible():
    """A process that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_does_not_wait_for_the_end_of_a_pass(store, monkeypatch):
    rows = store(pd.DataFrame(rng.normal(size=3_000_000)), "map")
    expect, seen = Plan.expect, []

    def interrupting(plan, block):
        if len(block.w) > 20_000:
            seen.append(block.block.first_row)
            if not block.block.first_row:
                _thread.interrupt_main()
            time.sleep(0.01)
        return expect(plan, block)

    monkeypatch.setattr(Plan, "expect", interrupting)
    with pytest.raises(KeyboardInterrupt):
        eb.Mixture(2, init=[0, 3], n_jobs=2).fit(rows)
    assert max(seen) < len(rows) / 4


@pytest.mark.parametrize(
    ("route", "place"),
    [("parquet", r".*part-4\.parquet"), ("cluster frame", "partition 4")],
)
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("a", -1, "row 25000, column 'a' is -1"), ("w", np.nan, "entry 25000 is NaN")],
)
def test_a_bad_value_is_located(store, route, place, column, value, message):
    frame = COUNTS.copy()
    frame.loc[25_000, column] = value
    rows = store(frame, route)
    for model in eb.Mixture(2, "poisson"), eb.BregmanKMeans(2, "kl"):
        with pytest.raises(ValueError, match=f"{message}.* row 14993 of {place}"):
            model.fit(rows, sample_weight="w")


def test_bad_files(store):
    folder, model = store(COUNTS, "parquet"), eb.BregmanKMeans(2, n_init=1)
    with pytest.raises(ValueError, match="zero for every row"):
        model.fit(folder, sample_weight=0)
    with pytest.raises(ValueError, match="X is empty"):
        model.fit(folder / "part-0.parquet")
    with pytest.raises(FileNotFoundError):
        model.fit(folder / "absent.parquet")
    model.fit(folder)
    COUNTS[["a"]].to_parquet(folder / "part-2.parquet")
    with pytest.raises(ValueError, match=r"part-2\.parquet has been changed"):
        _ = model.labels_
    with pytest.raises(ValueError, match=r"part-2\.parquet lacks the columns \['w'\]"):
        model.fit(folder)
    (folder / "part-2.parquet").write_text("a,w\n")
    with pytest.raises(ValueError, match=r"part-2\.parquet is not a readable Parquet file"):
        model.fit(folder)


def test_what_cannot_fit_is_refused_with_an_estimate(monkeypatch):
    assert 0 < memory.available() < 1e15
    mixture, clusters = eb.Mixture(2, n_init=1).fit(X[:500]), eb.BregmanKMeans(4).fit(X[:500])
    monkeypatch.setattr(memory, "available", lambda: 10**9)
    many, wide = np.broadcast_to(X[0], (10**8, 2)), rng.normal(size=(300, 400))
    for request, estimate in [
        (lambda: mixture.predict_proba(many), "1.60"),
        (lambda: clusters.transform(many), "3.20"),
        (lambda: mixture.sample(10**9), "48.00"),
        (lambda: eb.Mixture(100).fit(wide), "5.13"),
        (lambda: eb.BregmanKMeans(10**7).fit(many), "3.20"),
    ]:
        with pytest.raises(MemoryError, match=f"about {estimate} GB of memory, and 1.00 GB is"):
            request()
