"""Run the examples of each page in order, in an empty folder, and follow its links."""

import inspect
import operator
import re
import shlex
from pathlib import Path

import matplotlib
import pytest

import hamflow as hf
from hamflow._cli import main

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if page.name != "CONTRIBUTING.md"]  # which has its own test
QUICK = ["concepts.md"]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def links(page):
    return re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8"))


def case(page):
    name = name_of(page)
    return pytest.param(page, id=name, marks=() if name in QUICK else pytest.mark.slow)


@pytest.mark.parametrize("page", [case(page) for page in WITH_EXAMPLES if blocks(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQX_ON_ERROR", "raise")
    monkeypatch.setattr("hamflow._cli.runtime._use_cache", lambda: None)
    matplotlib.use("agg")
    names = {"__name__": "example"}
    for language, code in blocks(page):
        assert language in ("python", "sh", "text")
        if language == "python":
            exec(compile(code, name_of(page), "exec"), names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(line, comments=True)
            if not line.startswith("python3 -m venv"):  # .ci/run runs these
                assert program == "hamflow" and main(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("index", sorted(ROOT.glob("docs/**/index.md")), ids=name_of)
def test_each_index_links_to_the_pages_and_parts_in_its_folder(index):
    folder = index.parent
    linked = {folder / link.partition("#")[0] for link in links(index)}
    assert {*folder.glob("*.md"), *folder.glob("*/index.md")} - linked <= {index}


def test_the_readme_links_to_every_part():
    parts = {index.relative_to(ROOT).as_posix() for index in ROOT.glob("docs/*/index.md")}
    assert parts - set(links(ROOT / "README.md")) == {"docs/reference/index.md"}  # needs the site


def test_the_reference_has_every_public_name_once():
    def expanded(names):
        """Replace each module by its public names, as the reference shows them."""
        for name in names:
            value = operator.attrgetter(name)(hf)
            if inspect.ismodule(value):
                yield from (f"{name}.{member}" for member in value.__all__)
            else:
                yield name

    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = re.findall(r"^::: hamflow\.(\S+)", text, re.M)
    assert sorted(expanded(listed)) == sorted(expanded(hf.__all__))


def test_every_figure_is_shown():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    shown = set(re.findall(r"figures/([\w.-]+)\)", manual))
    assert shown == {file.name for file in ROOT.glob("docs/figures/*.png")}


def test_the_map_of_the_papers_names_real_functions_and_tests():
    table = (
        (ROOT / "docs/networks/papers.md").read_text(encoding="utf-8").split("## Each result")[1]
    )
    tests = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    rows = [line.split(" | ") for line in table.splitlines() if "`test_" in line]
    assert len(rows) > 20
    for _, functions, checks in rows:
        assert all(operator.attrgetter(name)(hf) for name in re.findall(r"`([\w.]+)", functions))
        assert all(f"def {name}(" in tests for name in re.findall(r"`(\w+)`", checks)), checks
