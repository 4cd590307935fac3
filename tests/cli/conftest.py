import json
import shlex
from typing import NamedTuple

import pytest

from expfam_bregman.cli import main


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
