"""What the manual points at is there: pages, headings, files, commands and options."""

import re

import pytest
from typer.main import get_command

from leveret.cli.app import app
from tests.docs.pages import PAGES, ROOT, blocks, prose

LEVERET = get_command(app)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_in(page):
    """Inline code, and each line of the shell blocks."""
    scripts = (
        block.code.replace("\\\n", "") for block in blocks(page) if block.language in ("sh", "console")
    )
    return [*re.findall(r"`([^`]+)`", prose(page)), *(line for each in scripts for line in each.splitlines())]


def unknown_words(words):
    command = LEVERET
    while words and words[0][0].islower() and hasattr(command, "commands"):
        if (command := command.commands.get(words[0])) is None:
            return words[:1]
        words = words[1:]
    options = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    return [word for word in words if word.startswith("--") and word not in options]


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


def test_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(ROOT / "README.md")}


@each_page
def test_named_files_exist(page):
    named = re.findall(
        r"(?<![\w/])(?:\.ci|benchmarks|chaos|cluster|deploy|examples|proto|tests)/[\w/.-]*\w",
        page.read_text("utf-8"),
    )
    assert [path for path in named if not (ROOT / path).exists() and path != "deploy/.env"] == []


@each_page
def test_named_commands_and_options_exist(page):
    for code in code_in(page):
        for call in re.findall(r"(?:^|[|$] |node1 )leveret ([^|#]*)", code):
            assert unknown_words(re.findall(r"[^\s\[\]]+", call)) == [], code


def test_table_of_commands_has_them_all():
    listed = {code.split()[0] for code in code_in(ROOT / "docs" / "cli.md") if code.strip()}
    assert LEVERET.commands.keys() <= listed
