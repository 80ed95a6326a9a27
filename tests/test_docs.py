"""The manual's examples run, and its output is the product's."""

import re
import runpy
import shlex

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def test_the_metric_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs/make_metrics_page.py"))
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["page"](), "run `make docs`"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page):
    scope = {}
    exec("\n".join(blocks(page, "python")), scope)
    assert str(scope["report"])


@pytest.mark.parametrize("shown", [block for page in PAGES for block in blocks(page, "console")])
def test_shown_output_is_real(shown, cli, request, monkeypatch):
    command, *lines = shown.replace("\\\n", "").splitlines()
    if "/" in command:
        monkeypatch.chdir(request.getfixturevalue("reference"))
    pattern = "".join("(?:.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in lines)
    assert re.fullmatch(pattern, cli(*shlex.split(command)[2:]).out)


def test_every_finding_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    documented = re.findall(
        r"^\| `(\w+)`", (ROOT / "docs/findings.md").read_text(encoding="utf-8"), re.M
    )
    assert set(re.findall(r'Finding\(\s*"(\w+)"', source)) == set(documented)
