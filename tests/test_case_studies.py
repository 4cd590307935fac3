from importlib import import_module

import matplotlib.pyplot as plt
import pytest

from case_studies.__main__ import FOLDER, NAMES


@pytest.mark.parametrize("name", NAMES)
def test_runs_at_reduced_size(name, tmp_path, capsys):
    plt.switch_backend("agg")
    import_module(f"case_studies.{name}").main(tmp_path, quick=True)
    plt.close("all")
    assert capsys.readouterr().out
    assert plt.imread(tmp_path / f"{name}.png").std() > 0
    assert f"figures/{name}.png" in (FOLDER / f"{name}.md").read_text("utf-8")
