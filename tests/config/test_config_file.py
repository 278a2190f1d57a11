"""Reading config.toml and the files that it imports."""

import contextlib
import dataclasses
import json
import os
import re

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from core.config import Config, ConfigError, ConfigFile, Server, find_config, loader, settings
from tests.support.environment import ROOT

SPREAD = '[mcp]\nservers = [\n  {\n    name = "a", # first\n    ssh = "a.example",\n  },\n]\n'
ENTRY = "[[mcp.servers]]\n"


def load(home, text):
    (home / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ConfigFile(home / "config.toml").current()


@pytest.mark.parametrize("text", [SPREAD, "\ufeff" + SPREAD, SPREAD.replace("\n", "\r\n")])
def test_a_table_over_several_lines_loads_however_it_was_saved(home, text):
    assert load(home, text).workers == [Server(name="a", ssh="a.example")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[router]\nmax_paralel = 2", "Did you mean max_parallel?"),
        ('model = "x"', "belongs under [claude]"),
        ('[router]\nmax_steps = "3"', "router.max_steps must be a whole number"),
        ("[router]\ntimeout_seconds = nan", "above 0"),
        ("[vision]", "vision.url is required"),
        ("[speak]", "voice_model is required"),
        (ENTRY, "exactly one of url, command and ssh"),
        (ENTRY + 'command = "a b"', "must be a list"),
        (ENTRY + 'url = "a.example"', "must start with http"),
        (ENTRY + 'ssh = "-v"', "must be a destination"),
        (ENTRY + 'ssh = "a"\ntoken_env = "T"', "token_env goes with url"),
        (ENTRY + 'url = "http://a.example"\ntoken_env = "sk-pasted"', "never the secret"),
        (2 * (ENTRY + 'name = "a"\nssh = "a"\n'), "duplicate name"),
        ('[mcp]\nimport = "gone.json"', "cannot read"),
        ("[mcp", "not valid TOML"),
        (SPREAD.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(home, text, words):
    with pytest.raises(ConfigError, match=re.escape(words)) as caught:
        load(home, text)
    assert "config.toml" in str(caught.value) and "sk-pasted" not in str(caught.value)


def test_names_are_made_legal_and_distinct_in_order(home):
    names = ['name = "a b"', 'name = "a.b"', "", 'name = "off"\nenabled = false']
    config = load(home, "".join(f'{ENTRY}ssh = "h"\n{name}\n' for name in names))
    assert [server.name for server in config.workers] == ["a_b", "a_b_2", "server_2"]


def test_the_working_directory_is_never_searched(home, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text(SPREAD)
    monkeypatch.chdir(tmp_path)
    assert find_config(None).path == ROOT / "config.toml"
    monkeypatch.setattr(loader, "CHECKOUT", home / "site-packages")
    assert find_config(None).path == home / ".config/researchmesh-router/config.toml"


def test_the_shipped_file_is_the_defaults_and_its_examples_load(home):
    text = (ROOT / "config.toml").read_text()
    assert load(home, text) == Config()
    examples = load(home, re.sub(r"(?m)^# (?!import)(?=\[|\w+ = )", "", text))
    assert len(examples.workers) == 3 and examples.listen.device == "default"


def test_imports_are_translated_overridden_and_watched(home):
    entries = {
        "a": {"command": "overridden"},
        "b": {"command": "npx", "args": ["-p", 80], "env": {"N": 1}, "autoApprove": []},
        "c": {"type": "sse", "url": "https://c.example/events"},
        "d": {"command": "x", "disabled": True},
    }
    (home / "mcp.json").write_text(json.dumps({"mcpServers": entries}), "utf-8-sig")
    a, b, c = load(home, SPREAD + 'import = ["~/mcp.json"]').workers
    assert a.ssh and b.command == ("npx", "-p", "80") and b.env == {"N": "1"} and c.uses_sse
    file = ConfigFile(home / "config.toml")
    (home / "mcp.json").write_text('{"mcpServers": {}}')
    assert file.current().workers == [a]


def test_only_values_that_look_secret_are_masked():
    os.environ["MINE"] = "from-variable"
    env = {"API_KEY": "$MINE", "KEY_FILE": "/etc/keys/one", "GIT_AUTHOR_NAME": "A Long Name"}
    env |= {"USE_AUTH": "false", "DB": "postgres://me:in-the-url@db.example"}
    assert Server(command=("x",), env=env).secret_values == ["from-variable", "in-the-url"]


def test_any_server_entry_loads_or_gives_a_config_error(home):
    leaves = (
        st.booleans() | st.integers(-1, 9) | st.text("a$~{}/:-[ ") | st.just("http://a.example")
    )
    values = leaves | st.lists(leaves) | st.dictionaries(st.just("KEY"), leaves)
    keys = st.sampled_from([field.name for field in dataclasses.fields(Server)])

    @given(st.dictionaries(keys, values, max_size=3))
    def check(entry):
        with contextlib.suppress(ConfigError):
            [server] = load(home, tomlkit.dumps({"mcp": {"servers": [entry]}})).mcp.servers
            assert re.fullmatch(r"[\w-]+", server.name)

    check()


def test_the_manual_lists_exactly_the_keys_and_defaults():
    tables = {
        "[claude]": settings.Claude,
        "[router]": settings.Router,
        "[mcp]": settings.Mcp,
        "server": Server,
        "oauth": settings.OAuthClient,
        "[embeddings]": settings.Embeddings,
        "[vision]": settings.Vision,
        "[speak]": settings.Speak,
        "[listen]": settings.Listen,
    }
    expected = {
        (table, field.name.rstrip("_"), json.dumps(field.default) if has_default(field) else "")
        for table, cls in tables.items()
        for field in dataclasses.fields(cls)
    }
    manual = (ROOT / "docs" / "configuration.md").read_text()
    rows = re.findall(r"(?m)^\| `?(\S+?)`? \| `(\w+)` \| (?:`(.+?)`|required)? ?\|", manual)
    assert set(rows) == expected


def has_default(field):
    return field.default not in (dataclasses.MISSING, None, "", ())
