import asyncio
import json
import os

import psutil
import pytest

from core.local.config_edit import TOOLS, _replace, config_edit
from core.local.config_edit.operations import perform
from core.local.config_edit.yaml_file import YamlFile
from core.toolspec import ToolError
from tests.support.waiting import is_running, until

DELETE = object()


def edit(name, text, key_path, value):
    raw = text if isinstance(text, bytes) else text.encode()
    operation = "delete" if value is DELETE else "set"
    after, report = perform(name, raw, operation, key_path, value, None)
    return after if isinstance(text, bytes) else after.decode(), report


def get(name, text, key_path=""):
    return json.loads(perform(name, text.encode(), "get", key_path, None, None)[1])


COMPOSE = """\
# Above the marker
---
x-base: &base
    restart: always   # aligned
    tty: yes
    env:
        A: ~
services:
    web:
        <<: *base
        image: 'nginx:1.25'
        ports:
        -   "80:80"
        # About the flags
        flags: { b: True, c: +1 }
        note: "caf\\u00e9"
        chart: {{ .Values.x }}
    db: *base"""

PYPROJECT = """\
[project]
name   = 'demo'  # the name
deps = [
    "a",  # first
    "b"
]

# About the linter
[tool.ruff]
lint.select = ["E"]

[[job]]
id = 1
[other]
when = 2024-01-02
[[job]]
id = 2
""".replace("\n", "\r\n")

TSCONFIG = """\
\ufeff// Top
{
\t"compilerOptions": {
\t\t"target": "es5", // old
\t\t/* "strict": true, */
\t\t"paths": {"@/*": ["./*"]},
\t\t"size": 1.50e3,
\t},
\t"editor.fontSize": 12,
\t"include": [
\t\t"src" // code
\t]
}"""
FILES = {"c.yml": COMPOSE, "p.toml": PYPROJECT, "tsconfig.json": TSCONFIG}


@pytest.mark.parametrize(
    ("name", "key_path", "value", "old", "new"),
    [
        ("c.yml", "services.web.image", "caddy", "'nginx:1.25'", "'caddy'"),
        ("c.yml", "x-base.restart", "no", "always", '"no"'),
        ("c.yml", "x-base.restart", "22:22", "always", '"22:22"'),
        ("c.yml", "x-base.restart", 1e22, "always", "1.0e+22"),
        ("c.yml", "services.web.ports[+]", "22:22", '80"\n', '80"\n        - "22:22"\n'),
        ("c.yml", "services.web.ports", DELETE, '        ports:\n        -   "80:80"\n', ""),
        ("c.yml", "services.web.flags.d", [1], "+1 }", "+1, d: [1] }"),
        ("c.yml", "services.web.flags.b", DELETE, "b: True, ", ""),
        ("c.yml", "services.web.restart", "never", "x }}\n", "x }}\n        restart: never\n"),
        ("c.yml", "x-base.env.A", DELETE, "env:\n        A: ~", "env: {}"),
        ("c.yml", "a.b[0]", 1, "db: *base", "db: *base\na:\n    b:\n    - 1"),
        ("p.toml", "project.name", "new", "'demo'", "'new'"),
        ("p.toml", "project.deps[+]", "c", '"b"\r\n', '"b",\r\n    "c"\r\n'),
        ("p.toml", "project.deps", ["a", "c"], '"b"', '"c"'),
        ("p.toml", "project.v", 1, "]\r\n\r\n# A", "]\r\nv = 1\r\n\r\n# A"),
        ("p.toml", "tool.ruff.lint.fix", True, '["E"]', '["E"]\r\nlint.fix = true'),
        ("p.toml", "tool.mypy.x", 1, '["E"]', '["E"]\r\n\r\n[tool.mypy]\r\nx = 1'),
        ("p.toml", "job[1].id", 3, "id = 2", "id = 3"),
        ("p.toml", "job[+]", {"id": 3}, "id = 2", "id = 2\r\n\r\n[[job]]\r\nid = 3"),
        ("p.toml", "job[0]", DELETE, "[[job]]\r\nid = 1\r\n", ""),
        ("p.toml", "other.when", "2025-03-04", "2024-01-02", "2025-03-04"),
        ("p.toml", "project.name", "\x1b", "'demo'", '"\\u001b"'),
        ("p.toml", "top", 1, "[project]", "top = 1\r\n[project]"),
        ("tsconfig.json", "compilerOptions.target", "é", '"es5"', '"é"'),
        ("tsconfig.json", "editor.fontSize", 14, "12", "14"),
        ("tsconfig.json", '"editor.fontSize"', None, "12", "null"),
        ("tsconfig.json", "editor.tabSize", 2, "\t]", '\t],\n\t"editor.tabSize": 2'),
        ("tsconfig.json", "include[1]", "x", '"src" // code', '"src", // code\n\t\t"x"'),
        ("tsconfig.json", "compilerOptions.a", [1], "e3,", 'e3,\n\t\t"a": [\n\t\t\t1\n\t\t],'),
        ("tsconfig.json", "compilerOptions.target", DELETE, '\t\t"target": "es5", // old\n', ""),
        ("tsconfig.json", "compilerOptions.paths['@/*'][-1]", "x", '"./*"', '"x"'),
    ],
)
def test_only_the_targets_bytes_change(name, key_path, value, old, new):
    assert FILES[name].count(old) == 1
    assert edit(name, FILES[name], key_path, value)[0] == FILES[name].replace(old, new)


@pytest.mark.parametrize(
    ("name", "before", "key_path", "value", "after"),
    [
        ("a.yml", "a: 1\r\nb: 2\r\n", "c.d", 1, "a: 1\r\nb: 2\r\nc:\r\n  d: 1\r\n"),
        ("a.yml", "a: 1\r\nb: 2\nc: 3\r", "b", 5, "a: 1\r\nb: 5\nc: 3\r"),
        ("a.toml", "a = 1\r\nb = 2\n", "c", 3, "a = 1\r\nb = 2\nc = 3\n"),
        ("a.yml", "# only\n", "a", 1, "# only\na: 1\n"),
        ("a.yml", "a:  # c\nb: 1\n", "a", 2, "a: 2  # c\nb: 1\n"),
        ("a.yml", "a:  # c\nb: 1\n", "a.x", 2, "a:  # c\n  x: 2\nb: 1\n"),
        ("a.yml", "a: |\n  x\n\n# c\nb: 1\n", "a", "y\nz\n", "a: |\n  y\n  z\n\n# c\nb: 1\n"),
        ("a.yml", "a: |+\n  x\n\n", "b", 1, "a: |+\n  x\n\nb: 1\n"),
        ("a.yml", "a: |\n  x", "b", 1, "a: |-\n  x\nb: 1"),
        ("a.yml", "a: |\n  x\nb: 1", "b", DELETE, "a: |\n  x\n"),
        ("a.yml", "- a: 1\n  b: 2\n", "[0].a", DELETE, "- b: 2\n"),
        ("a.yml", "- a: 1\n  # b\n  b: 2\n", "[0].a", DELETE, "-\n  # b\n  b: 2\n"),
        ("a.yml", "on:\n  push:\n", "on.push", "y", 'on:\n  push: "y"\n'),
        ("a.yml", "r:\n  200: a\n", "r.200", "b", "r:\n  200: b\n"),
        ("a.yml", "a: !Ref x\n", "a", {"!Ref": "z"}, "a: !Ref z\n"),
        ("a.yml", "a: !Ref x\n", "a", "z", "a: z\n"),
        ("a.yml", "a: &n 1\nb: *n\n", "b", 2, "a: &n 1\nb: 2\n"),
        ("a.yml", "a: 2024-01-02\n", "a", "2025-01-02", "a: 2025-01-02\n"),
        ("a.yml", "a: 1\n---\na: 2\n", "[1].a", 3, "a: 1\n---\na: 3\n"),
        ("a.yml", "a: 1\n---\nb: 2\n---\n", "b", 3, "a: 1\n---\nb: 3\n---\n"),
        ("a.yml", "l:\n- 1 # a\n- 2 # b\n- 3 # c\n", "l", [1, 3], "l:\n- 1 # a\n- 3 # c\n"),
        ("a.yml", b"# caf\xe9\na: 1\n", "a", 2, b"# caf\xe9\na: 2\n"),
        ("a.toml", "\ufeffa = 1", "a", 2, "\ufeffa = 2"),
        ("a.toml", "a.b = 1\n", "a.b", DELETE, "a = {}\n"),
        (
            "a.toml",
            "s = [\n {a = 1,\n  b = 2},\n]\n",
            "s[0].b",
            3,
            "s = [\n {a = 1,\n  b = 3},\n]\n",
        ),
        ("a.json", '{"a":1,"b":2}', "c", [1, 2], '{"a":1,"b":2,"c":[1,2]}'),
        ("a.json", '{"$schema": 1}', "$schema", 2, '{"$schema": 2}'),
        ("a.json", "", "a", 1, '{\n  "a": 1\n}\n'),
        ("a.json", '{"a": 1}'.encode("utf-16"), "a", 2, '{"a": 2}'.encode("utf-16")),
        (".eslintrc", '{"a": 1}', "a", True, '{"a": true}'),
    ],
)
def test_unusual_layouts_survive_an_edit(name, before, key_path, value, after):
    assert edit(name, before, key_path, value)[0] == after


@pytest.mark.parametrize("service", ["web", "db"])
def test_setting_through_an_alias_leaves_the_anchors_other_users_alone(service):
    after, _ = edit("c.yml", COMPOSE, f"services.{service}.env.B", 1)
    expected = get("c.yml", COMPOSE)
    expected["services"][service]["env"]["B"] = 1
    assert get("c.yml", after) == expected
    assert '"yes"' not in after  # To a YAML 1.1 reader, that would be another value.


def test_changing_an_anchor_names_its_users():
    assert "users of &base: line 10, 18" in edit("c.yml", COMPOSE, "x-base.tty", False)[1]


def test_a_change_of_type_is_pointed_out():
    assert "was a number and is now a string" in edit("a.yml", "a: 1\n", "a", "2")[1]


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "key_path", "value", "message"),
    [
        ("c.yml", COMPOSE, "x-base", DELETE, "&base, which line 10 uses"),
        ("c.yml", COMPOSE, "services.web.tty", DELETE, "inherited"),
        ("c.yml", COMPOSE, "services.wbe", DELETE, "Did you mean 'web'"),
        ("c.yml", COMPOSE, "services.web.image.x", 1, "is a string"),
        ("c.yml", COMPOSE, "services.web.ports[5]", 1, "has 1 items"),
        ("c.yml", COMPOSE, "$.services", 1, "JSONPath only reads"),
        ("c.yml", COMPOSE, "a..b", 1, "character 2"),
        ("c.yml", COMPOSE, "a", "\udc80", "surrogates"),
        ("a.yml", "a: 1\n---\na: 2\n", "a", 3, r"2 documents.*\[0\].a"),
        ("a.yml", "a: 1\na: 2\n", "a", 3, "repeated, on lines 1 and 2"),
        ("a.yml", "a: [1\nb: 2\n", "a", 3, "not valid YAML.*line 2"),
        ("a.yml", "a: \0", "a", 3, "not valid YAML"),
        ("a.yml", "a: &a [*a]", "a", 3, "no finished anchor"),
        ("a.yml", b"# \xe9\na: 1", "a", "é", "mix two encodings"),
        ("a.yml", LAUGHS, "a0", 1, "aliases expand"),
        ("a.yml", "[" * 200, "a", 1, "nested"),
        ("a.json", "[" * 9000, "a", 1, "nested"),
        ("a.json", '{"a": 1, "a": 2}', "a", 3, "repeated"),
        ("a.json", '{"a": 1} /* open', "a", 3, "not valid JSON"),
        ("a.json", '{"a.b": 1, "a": {"b": 2}}', "a.b", 3, "Quote one"),
        ("a.json", "{}", "a", float("nan"), "no NaN"),
        ("a.toml", "a = 1", "a", None, "no null"),
        ("a.toml", "a =\u00a01", "a", 2, "Line 1 has a no-break space"),
        ("a.ini", "[a]\nb = 1", "a.b", 2, "Pass format"),
    ],
    ids=lambda part: str(part)[:20].encode(errors="replace").decode(),
)
def test_an_unsafe_or_unclear_edit_is_refused_with_its_cause(name, text, key_path, value, message):
    with pytest.raises(ToolError, match=message):
        edit(name, text, key_path, value)


def test_a_patch_that_would_change_anything_else_is_never_returned(monkeypatch):
    monkeypatch.setattr(YamlFile, "splice", lambda self, *splices: "a: 2\nb: true\n")
    with pytest.raises(ToolError, match="Nothing was written"):
        edit("a.yml", "a: 1\nb: 1\n", "a", 2)


def test_get_reads_key_paths_and_jsonpaths():
    assert get("c.yml", COMPOSE, "services.db.restart") == "always"
    assert get("c.yml", COMPOSE, "services.web.chart") == "{{ .Values.x }}"
    assert get("p.toml", PYPROJECT, "other") == {"when": "2024-01-02"}
    assert get("p.toml", PYPROJECT, "$.job[?(@.id > 1)].id") == [2]
    assert get("a.yml", "a: 1\n---\na: 2\n", "$.a") == [1, 2]


async def test_the_tool_writes_through_a_link_keeps_the_mode_and_shows_the_diff(use, tmp_path):
    assert [config_edit] == TOOLS
    real = tmp_path / "real"
    real.write_text("".join(f"k{n}: {n}\n" for n in range(20)))
    real.chmod(0o600)
    (tmp_path / "a.yaml").symlink_to(real)
    result = await use(config_edit, path="a.yaml", operation="set", key_path="k9", value=None)
    assert "@@ -8,5 +8,5 @@\n k7: 7\n k8: 8\n-k9: 9\n+k9: null\n" in result.text
    assert (tmp_path / "a.yaml").is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert (await use(config_edit, path="real", key_path="k9", format="yaml")).text == "null"

    written = real.stat()
    await use(config_edit, path="a.yaml", operation="set", key_path="k1", value=1)
    os.mkfifo(tmp_path / "pipe.json")
    for arguments, message in [
        ({"path": "a.yaml", "operation": "set", "key_path": "k1"}, "needs a value"),
        ({"path": "a.yaml", "key_path": "k1", "value": 2}, "takes no value"),
        ({"path": "pipe.json"}, "not a regular file"),
    ]:
        with pytest.raises(ToolError, match=message):
            await use(config_edit, **arguments)
    assert real.stat().st_mtime_ns == written.st_mtime_ns


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path):
    (file := tmp_path / "a.json").write_bytes(b"theirs")
    with pytest.raises(ToolError, match="changed during the edit"):
        _replace(file, b"old", b"ours")
    assert file.read_bytes() == b"theirs"


async def test_a_runaway_jsonpath_can_be_cancelled(use, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"a": "a" * 60}]))
    others = psutil.Process().children()
    await use(config_edit, path="a.json", key_path="$[0]")
    (child,) = set(psutil.Process().children()) - set(others)
    idle = child.cpu_times().user
    task = asyncio.create_task(use(config_edit, path="a.json", key_path='$[?(@.a =~ "(a+)+b")]'))
    await until(lambda: child.cpu_times().user > idle + 0.3)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not is_running(child.pid)
