"""The manual: every Python example runs, every link leads somewhere, every name is listed."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import expfam_bregman as eb

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("case_studies/*.md")),
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    assert "eb" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_reference_lists_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    names = [*eb.__all__, *eb.bayes.__all__, *eb.plots.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
