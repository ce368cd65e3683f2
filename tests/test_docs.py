"""The manual's commands, links and tables agree with the product."""

import re

import click
import pytest

from shoalrt.cli import shoalrt
from shoalrt_export.training.recipe import RECIPES
from tests.manual import PAGES, ROOT, blocks, commands


def test_every_command_shown_parses():
    shown = commands(*(block for page in PAGES for block in blocks(page, "sh")))
    assert len(shown) > 10
    for name, *arguments in shown:
        context = shoalrt.get_command(click.Context(shoalrt), name).make_context(name, arguments)
        assert context.params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_recipes_is_true():
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    for field in RECIPES["edge"].model_dump().keys() - {"epochs", "minutes"}:
        cells = re.search(rf"\| `{field}` \|" + r" (.*?) \|" * len(RECIPES), page).groups()
        for recipe, cell in zip(RECIPES.values(), cells, strict=True):
            value = getattr(recipe, field)
            assert cell == str(value).lower() or float(cell) == value, field
