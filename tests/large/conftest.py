import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster

from expfam_bregman.engine import blocks, tables


@pytest.fixture(scope="package")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        # By default a worker calls a dead one for 30 seconds.
        dask.config.set({"distributed.comm.timeouts.connect": "4s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def nothing_is_held(monkeypatch):
    """Send small tables down the routes of large ones."""
    monkeypatch.setattr(tables, "SMALL_MAP", 0)
    monkeypatch.setattr(blocks, "HELD_BYTES", 0)


@pytest.fixture
def store(tmp_path, request):
    """Put a frame on a route, in uneven partitions of which three are empty."""

    def store(frame, route):
        n = len(frame)
        lengths = (0, 7, n // 3, 0, n - 7 - n // 3, 0)
        ends = np.cumsum(lengths)
        parts = [frame.iloc[end - length : end] for end, length in zip(ends, lengths, strict=True)]
        if route.startswith("cluster"):
            request.getfixturevalue("client")
        if route == "memory":
            return frame
        if route == "map":
            np.save(tmp_path / "rows.npy", frame.to_numpy())
            return np.load(tmp_path / "rows.npy", mmap_mode="r")
        if route == "parquet":
            (folder := tmp_path / "rows").mkdir()
            for i, part in enumerate(parts):
                part.to_parquet(folder / f"part-{i}.parquet", row_group_size=5000)
            return folder
        if route.endswith("array"):
            return da.from_array(frame.to_numpy(), (lengths, -1))
        return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame.iloc[:0])

    return store
