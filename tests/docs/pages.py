"""The manual as data: its pages, and their fenced blocks."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(?P<info>.*)\n(?P<code>(?s:.*?))^ *```$", re.MULTILINE)


class Block(NamedTuple):
    line: int
    language: str
    code: str
    needs: str = ""
    skip: str = ""


def blocks(page):
    text, found = page.read_text("utf-8"), []
    for fence in FENCE.finditer(text):
        language, *options = shlex.split(fence["info"]) or [""]
        line = text.count("\n", 0, fence.start()) + 1
        found.append(
            Block(line, language, textwrap.dedent(fence["code"]), **dict(o.split("=", 1) for o in options))
        )
    return found


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))
