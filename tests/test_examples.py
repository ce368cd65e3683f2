"""The manual's examples, run as they are written but for their budgets and sizes."""

import json
import re
import shutil
from pathlib import Path

import pytest

from benchmarks.side_by_side.clips import looped
from shoalrt.bundle import Bundle
from shoalrt.demo import CLIP
from tests.manual import ROOT, blocks, commands

ONLY_PARSED = re.compile(r"^build$|--serve|dmsnet|\$")
"""These need a GPU, a sender, or the paper-size network, or they make the shipped weights."""
SMALL = ["--set=width=256", "--set=height=160"]
BUDGETS = {"train": ["--minutes=0.05", *SMALL], "export": SMALL, "label": ["--frames=12"]}


@pytest.fixture(autouse=True)
def footage(tmp_path, monkeypatch):
    """A working folder with the videos that the examples name."""
    monkeypatch.chdir(tmp_path)
    Path("footage/2027-01-04").mkdir(parents=True)
    for name in ("dive", "dive-01", "dive-02", "dive-03", "footage/2027-01-04/pen"):
        shutil.copy(CLIP, f"{name}.mp4")


@pytest.fixture
def follow(cli):
    """Runs a page's commands in order, and returns what each printed."""

    def follow(page):
        shown = commands(*blocks(ROOT / page, "sh"))
        chosen = [command for command in shown if not ONLY_PARSED.search(" ".join(command))]
        return [cli(*command, *BUDGETS.get(command[0], [])).stdout for command in chosen]

    return follow


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("page", "line", "lines"),
    [
        ("README.md", "\n", 150),
        ("docs/python.md", r"\d s: [\d.]+ fish", 5),
        ("docs/networks.md", "2, 2, 24, 32", 1),
    ],
)
def test_python(capsys, page, line, lines):
    (example,) = blocks(ROOT / page, "python")
    exec(example, {})
    assert len(re.findall(line, capsys.readouterr().out)) == lines


def test_readme(follow):
    follow("README.md")
    assert len(list(Path().rglob("report.html"))) == 3


def test_commands(follow):
    looped(CLIP, Path("dive.mp4"), 7)
    follow("docs/commands.md")
    assert read("results/dive/summary.json")["first_time_s"] == pytest.approx(30, abs=0.04)
    assert read("bench.json")


def test_training(follow, backbone):
    said = follow("docs/training.md")
    assert "\nbefore " in said[1] and "int8.onnx" in said[2]
    assert Path("results/dive/overlay.mp4").exists()
    assert len(list(Path().glob("runs/*/model.safetensors"))) == 3


def test_models(follow, backbone, labelled):
    shutil.copytree(labelled, "data/val")
    follow("docs/models.md")
    assert read("results/dive/summary.json")["model"] == "precise"
    assert Bundle.open("models/large").manifest.int8


def test_gpu(follow):
    pytest.importorskip("tensorrt_rtx")
    follow("docs/gpu.md")
    assert list(Path().glob("engines/*-sm89-*.engine")) and read("report.json")
