"""The manual's tables agree with the code, and its links and its example work."""

import dataclasses
import re
import typing

import pytest

import main
from core import events
from core.local_tools import local_tools
from core.terminal.commands import COMMANDS
from tests.support.environment import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
USAGE = (ROOT / "docs/usage.md").read_text()
TOOLS = (ROOT / "docs/tools.md").read_text()


def test_the_table_of_commands_matches():
    listed = re.findall(r"(?m)^\| `(/.*?)` \| (•?)", USAGE.replace("\\|", "|"))
    assert sorted(listed) == sorted((c.usage, "•" * c.during_turn) for c in COMMANDS.values())


def test_every_option_is_listed():
    options = set(re.findall(r"(?<![\w-])--?[a-z]+", main.parser().format_usage())) - {"-h"}
    assert options == set(re.findall(r"`(--?[a-z]+)", USAGE.partition("## At the prompt")[0])) - {
        "--help"
    }


def test_every_json_event_is_listed_with_its_fields():
    for kind in set(typing.get_args(events.Event)) - {events.TaskAnnounced}:  # The REPL's alone.
        name = re.sub(r"(?<!^)([A-Z])", r"_\1", kind.__name__).lower()
        (fields,) = re.findall(
            rf"(?m)^\| [^|]*`{name}`[^|]* \| (.*)", USAGE.partition("`--json` line")[2]
        )
        assert all(f"`{field.name}`" in fields for field in dataclasses.fields(kind))


def test_the_table_of_tools_matches():
    assert sorted(re.findall(r"(?m)^\| `(\w+)`", TOOLS)) == sorted(
        tool.name for tool in local_tools()
    )


async def test_the_worked_example_of_a_tool_runs(use, tmp_path):
    module = {}
    exec(re.search(r"```python\n(.*?)```", TOOLS, re.DOTALL)[1], module)
    (tmp_path / "three").write_text("a\nb\nc\n")
    assert (await use(module["TOOLS"][0], path="three")).text == "3"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_of_the_tree_names_real_files_and_every_package():
    tree = (ROOT / "docs/architecture.md").read_text().split("```")[1]
    named = re.findall(r"(?m)^  (\S+)", tree)
    assert [name for name in named if not (ROOT / "core" / name).exists()] == []
    assert {f"{path.parent.name}/" for path in ROOT.glob("core/*/__init__.py")} <= set(named)
