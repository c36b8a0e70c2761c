"""Each page's snippets run as a reader would run them. docs/contributing.md says how to write one."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from itertools import pairwise

import pytest

from leveret.server import config
from tests.docs.pages import PAGES, ROOT, Block, blocks

PROGRAMS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
RUN = {*PROGRAMS, "toml"}
ONLY_SHOWN = {"", "text", "console", "json", "haproxy", "promql"}
LONG_RUNS = {"performance", "chaos"}


def snippets(page):
    """Each block to run, with the lines that the page says it prints."""
    for block, following in pairwise([*blocks(page), Block(0, "", "")]):
        if block.language in RUN and not block.skip:
            shown = following.code.splitlines() if following.language == "text" else []
            yield block, shown or re.findall(r"# Prints: (.*)", block.code)


def pages():
    for page in PAGES:
        if page.stem not in LONG_RUNS and (found := list(snippets(page))):
            marks = [pytest.mark.interop] if any(block.needs for block, _ in found) else []
            yield pytest.param(found, id=page.stem, marks=marks)


def with_ports_of(cluster, code):
    ports = {
        str(default + index): str(node.ports[listener])
        for index, node in enumerate(cluster.nodes)
        for listener, default in config.DEFAULT_PORTS.items()
    }
    return re.sub(r"\b\d{4,5}\b", lambda number: ports.get(number[0], number[0]), code)


def add_settings(path, code, make_cluster):
    with path.open("a", encoding="utf-8") as file:
        file.write(code)
    loaded = config.load(path, {})
    if not loaded.peers:  # Those would be other hosts.
        make_cluster(1, **{key: getattr(loaded, key) for key in tomllib.loads(path.read_text("utf-8"))})


@pytest.mark.parametrize("found", list(pages()))
def test_page_runs_and_prints_what_it_says(found, make_cluster, tmp_path):
    second_node = str(config.DEFAULT_PORTS["grpc"] + 1)
    cluster = make_cluster(3 if any(second_node in block.code for block, _ in found) else 1)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "LEVERET_URL": cluster.url(),
        "AMQP_URL": cluster.nodes[0].url("amqp"),
    }
    for block, expected in found:
        if block.language == "toml":
            add_settings(tmp_path / "leveret.toml", block.code, make_cluster)
            continue
        command = [*PROGRAMS[block.language], with_ports_of(cluster, block.code)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, f"line {block.line}: {done.stdout}{done.stderr}"
        assert "Warning" not in done.stderr, f"line {block.line}"
        if expected:
            assert done.stdout.splitlines()[-len(expected) :] == expected, f"line {block.line}"


def test_no_snippet_escapes_under_another_language():
    assert {block.language for page in PAGES for block in blocks(page)} <= RUN | ONLY_SHOWN


def test_recipes_are_the_programs_in_examples():
    shown = {block.code for block in blocks(ROOT / "docs" / "recipes.md") if block.language == "python"}
    assert shown == {script.read_text("utf-8") for script in ROOT.glob("examples/recipes/*.py")}
