"""The manual's examples, links and tables agree with the product."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from shoalrt.cli import shoalrt
from shoalrt.demo import CLIP
from shoalrt_export.training.recipe import RECIPES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(*texts):
    lines = re.findall(r"(?:^|&& )shoalrt (.*)", "".join(texts).replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def footage(tmp_path, monkeypatch):
    """A working folder with the videos that the examples name."""
    monkeypatch.chdir(tmp_path)
    Path("footage").mkdir()
    for name in ("dive", "dive-01", "dive-02", "dive-03", "footage/pen"):
        shutil.copy(CLIP, f"{name}.mp4")


def test_the_python_examples_run(footage, capsys):
    for page, line, lines in (
        ("docs/python.md", r"\d s: [\d.]+ fish", 5),
        ("README.md", "\n", 150),
    ):
        (example,) = blocks(ROOT / page, "python")
        exec(example, {})
        assert len(re.findall(line, capsys.readouterr().out)) == lines


def test_the_readmes_commands_run(cli, footage):
    for command in commands(*blocks(ROOT / "README.md", "sh")):
        if "--serve" not in command:  # the live tests have a sender for it
            cli(*command)
    assert len(list(Path().glob("*/*/report.html"))) == 3


def test_the_tutorial_runs(cli, footage):
    quick = {"train": ["--minutes=0.05", "--set=width=256", "--set=height=160"]}
    steps = commands(blocks(ROOT / "docs" / "training.md", "sh")[0])
    said = [cli(*command, *quick.get(command[0], [])).stdout for command in steps]
    assert "\nbefore " in said[1] and "int8.onnx" in said[2]
    assert Path("results/dive/overlay.mp4").exists()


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
