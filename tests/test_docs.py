"""The manual's examples, links and tables agree with the product."""

import re
import shlex
from pathlib import Path

import click
import pytest

from shoalrt.cli import shoalrt
from shoalrt_export.training.recipe import RECIPES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_the_python_example_runs(capsys):
    (example,) = blocks(ROOT / "docs" / "python.md", "python")
    exec(example, {})
    assert len(re.findall(r"\d s: [\d.]+ fish", capsys.readouterr().out)) == 5


def test_every_command_shown_parses():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|&& )shoalrt (.*)", text, re.M)
    assert len(lines) > 10
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        context = shoalrt.get_command(click.Context(shoalrt), name).make_context(name, arguments)
        assert context.params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_recipes_is_true():
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    for field in RECIPES["edge"].model_dump().keys() - {"epochs", "minutes"}:
        cells = re.search(rf"\| `{field}` \| (.*?) \| (.*?) \| (.*?) \|", page).groups()
        for recipe, cell in zip(RECIPES.values(), cells, strict=True):
            value = getattr(recipe, field)
            assert cell == str(value).lower() or float(cell) == value, field
