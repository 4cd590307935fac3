import json
import shlex
from typing import NamedTuple

import pytest

from expfam_bregman.cli import main
from expfam_bregman.cli.source import Source


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        return Outcome(main(shlex.split(line)), *capsys.readouterr())

    return run


@pytest.fixture
def read(tmp_path):
    def read(content, *extras, name="data.csv", numeric=False, expected=None, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(path, **options).read(*extras, numeric=numeric, expected=expected)

    return read
