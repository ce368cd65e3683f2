"""The pages of the manual, and the examples on them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(*texts):
    lines = re.findall(r"(?:^|&& )shoalrt (.*)", "".join(texts).replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]
