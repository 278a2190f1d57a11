"""Random edits of random files, judged by parsers that the tool does not use to patch."""

import copy
import json
import os
import re
import tomllib

import tomlkit
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from core.local.config_edit import keypath
from core.local.config_edit.operations import perform
from core.toolspec import ToolError

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 120))
TRICKY = [
    "no",
    "y",
    "22:22",
    "~",
    "1e3",
    "0o7",
    "010",
    "a: b",
    "# c",
    "- x",
    "",
    " ",
    "a\nb\n",
    "<<",
]
TRICKY += [
    "a.b",
    "[0]",
    "*x",
    "'",
    '"',
    "\\",
    "2024-01-02",
    "// c",
    "=",
    "é😀",
    "{{",
    "a, b",
    "---",
]
characters = st.characters(codec="utf-8", exclude_characters="\x1b\x85\u2028\u2029")
words = st.sampled_from("abcde") | st.sampled_from(TRICKY) | st.text(characters, max_size=5)
scalars = (
    words | st.booleans() | st.integers(-99, 99) | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
mappings = st.dictionaries(words, values, min_size=1, max_size=4)


@st.composite
def files(draw):
    data, form = draw(mappings), draw(st.sampled_from(["json", "toml", "yaml", "yaml"]))
    if form == "json":
        text = json.dumps(data, indent=draw(st.sampled_from([None, 2, "\t"]))) + "\n"
    elif form == "toml":
        text = tomlkit.dumps(data)
    else:
        text = yaml.safe_dump(
            data,
            indent=draw(st.sampled_from([2, 4])),
            default_flow_style=draw(st.sampled_from([False, False, None, True])),
            default_style=draw(st.sampled_from([None, None, None, '"', "|"])),
            explicit_start=draw(st.booleans()),
            width=draw(st.sampled_from([20, 1000])),
        )
        assume(not re.search(r"(?m)(^|[ {])\? ", text))  # Explicit keys may be refused.
    marker = "//" if form == "json" else "#"
    lines = []
    for number, line in enumerate(text.split("\n")[:-1]):
        lines += [f"{marker} keep {number}"] * draw(st.sampled_from([0, 0, 1])) + [line]
    end = draw(st.sampled_from(["\n", "\r\n"]))
    text = end.join(lines) + draw(st.sampled_from([end, end, ""]))
    try:
        assume(canonical(load(form, text)) == canonical(data))
        assume(canonical(json.loads(run(form, text, "get", ())[1])) == canonical(data))
    except (yaml.YAMLError, tomllib.TOMLDecodeError):
        assume(False)  # The comment fell inside a value.
    return form, text, data


def load(form, text):
    if form == "json":
        return json.loads(re.sub(r"(?m)^// keep.*", "", text))
    return (tomllib.loads if form == "toml" else yaml.safe_load)(text)


def canonical(data):
    return json.dumps(data, sort_keys=True)


def run(form, text, operation, path, value=None):
    key_path = "".join(f"[{json.dumps(step)}]" for step in path)
    try:
        after, report = perform(f"f.{form}", text.encode(), operation, key_path, value, None)
    except ToolError as error:
        assume("[[table]] list must be a mapping" not in str(error))
        raise
    return (text if after is None else after.decode()), report


def places(data, path=()):
    for key, item in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


@settings(max_examples=EXAMPLES * 2)
@given(files(), st.data())
def test_any_edit_gives_the_intended_data_and_keeps_comments_and_line_ends(file, choices):
    form, text, data = file
    data = copy.deepcopy(data)
    parent, path = choices.draw(st.sampled_from(list(places(data))))
    old, value = parent[path[-1]], choices.draw(values)
    action = choices.draw(st.sampled_from(["set", "delete", "add"]))
    if action == "delete":
        del parent[path[-1]]
    elif action == "add" and isinstance(parent, list):
        path, old = (*path[:-1], len(parent)), None
        parent.append(value)
    else:
        path = (*path[:-1], choices.draw(words)) if action == "add" else path
        old = parent.get(path[-1]) if action == "add" else old
        parent[path[-1]] = value
    after, _ = run(form, text, "delete" if action == "delete" else "set", path, value)
    assert canonical(load(form, after)) == canonical(data)
    if not isinstance(old, dict | list):
        assert re.findall(r"keep \d+", after) == re.findall(r"keep \d+", text)
    if "\r\n" in text:
        assert not re.search(r"(?<!\r)\n", after)


@settings(max_examples=EXAMPLES)
@given(files(), st.data())
def test_replacing_a_number_changes_its_digits_and_nothing_else(file, choices):
    form, text, data = file
    parent, path = choices.draw(st.sampled_from(list(places(data))))
    first, _ = run(form, text, "set", path, 123456789)
    assume(first.count("123456789") == 1)
    assert run(form, first, "set", path, 7)[0] == first.replace("123456789", "7")
    if type(parent[path[-1]]) is int and "!!" not in text and '! "' not in text:
        assert run(form, first, "set", path, parent[path[-1]])[0] == text


@settings(max_examples=EXAMPLES)
@given(mappings)
def test_the_path_that_a_report_spells_leads_back_to_the_same_place(data):
    for _, path in places(data):
        spelled = "".join(f"[{json.dumps(step)}]" for step in path)
        assert keypath.resolve(data, keypath.parse(spelled), create=False) == path
        assert tuple(step.name for step in keypath.parse(keypath.spell(path))) == path


@settings(max_examples=EXAMPLES * 2)
@given(
    st.sampled_from(["json", "toml", "yaml"]),
    st.lists(
        st.sampled_from([*"ab1:=,[]{}\"'#-?|>&*!. \n\n\r\t", "a: ", "a = ", "<<: "]), max_size=14
    ),
    st.text("ab01.[]\"'$+-*\\ ", max_size=7) | st.sampled_from(["a", "a.b", "[0]"]),
    st.sampled_from(["get", "set", "delete"]),
)
def test_any_text_and_any_key_path_give_an_answer_or_a_clear_error(form, pieces, path, operation):
    try:
        after, report = perform(f"f.{form}", "".join(pieces).encode(), operation, path, 1, None)
    except ToolError as error:
        assert str(error).startswith(f"f.{form}: ")
    else:
        assert report
        assert after is None or perform(f"f.{form}", after, "get", "", None, None)[1]
