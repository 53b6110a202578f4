"""The code in the docs runs, and what they point to exists."""

import re

import pytest
import yaml

from tests.cluster.tools import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_python_runs_and_its_links_lead_somewhere(page):
    exec("\n".join(blocks(page, "python")), {"__name__": "docs"})
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_each_test_that_the_compatibility_page_names_exists():
    text = (ROOT / "docs" / "compatibility.md").read_text()
    named = re.findall(r"`((?:[\w/]+/)?test_\w+)`(?:: `(\w+)`)?", text)
    assert len(named) > 30
    for file, words in named:
        folder = ROOT / "tests" / ("" if "/" in file else "integration")
        assert re.search(rf"def test_\w*{words}", (folder / f"{file}.py").read_text()), file


@pytest.mark.parametrize(
    ("status", "generation", "health"),
    [("True", 2, "Healthy"), ("False", 2, "Degraded"), ("True", 1, "Progressing")],
)
def test_the_argo_cd_health_check(server, status, generation, health):
    """Redis has the same Lua, 5.1."""
    (script,) = yaml.safe_load(blocks(ROOT / "docs" / "operations.md", "yaml")[-1]).values()
    ready = f'{{type = "Ready", status = "{status}", observedGeneration = {generation}}}'
    pool = f"{{metadata = {{generation = 2}}, status = {{conditions = {{{ready}}}}}}}"
    code = f"local obj = {pool}\nreturn (function()\n{script}\nend)().status"
    assert server.client.eval(code, 0) == health
