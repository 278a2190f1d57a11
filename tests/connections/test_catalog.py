"""Workers' tools as the model sees and calls them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.config import legal_name
from core.fleet.schemas import COMBINATORS, adapt
from core.tools import namespaced
from core.toolspec import RESULT_LIMIT, UsageError
from tests.scripted_api import Reply, call, server_call, tool_search_result
from tests.scripted_api.parameters import check_tool
from tests.support.programs import write_config
from tests.support.servers import read_log, toy_command, toy_http
from tests.support.waiting import free_port


@pytest.fixture(scope="module")
def box():
    with toy_http("--kit", "--odd-tools") as server:
        yield {"name": "box", "url": server.url}


async def results(driver, api, *calls, line="go"):
    api.script(Reply(*calls), "Done.")
    await driver.output(line)
    return api.requests[-1].result_texts


names = st.text("ab_. é", min_size=1, max_size=4) | st.text("ab", min_size=60, max_size=70)
references = st.sampled_from(["#", "#/$defs/a", "#/anyOf/0", "#/properties/a", "#/none"])
schemas = st.recursive(
    st.sampled_from([{}, {"type": "string"}]) | st.fixed_dictionaries({"$ref": references}),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(names | st.text(), inner, max_size=4),
            "required": st.lists(names, max_size=3),
            "$defs": st.fixed_dictionaries({"a": inner}),
            **{key: st.lists(inner, max_size=2) for key in COMBINATORS},
        },
    ),
    max_leaves=8,
)


@given(st.sets(st.tuples(names.map(legal_name), names), max_size=20))
def test_prefixed_names_are_legal_and_distinct(pairs):
    prefixed = {namespaced(*pair) for pair in pairs}
    assert len(prefixed) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in prefixed)


@given(schemas)
def test_any_schema_is_accepted_and_its_arguments_restore(schema):
    adapted = adapt(schema)
    check_tool({"name": "t", "input_schema": adapted.schema}, (), "tool")
    restored = adapted.restore(dict.fromkeys(adapted.schema["properties"]))
    assert len(restored) == len(adapted.schema["properties"])
    assert restored.keys() >= schema.get("properties", {}).keys()


async def test_odd_names_and_schemas_map_back(start, api, box):
    driver = start(box | {"name": "lab box.2", "description": "The lab."})
    long = ["x" * 69 + end for end in "ab"]
    answers = await results(
        driver,
        api,
        *(call(namespaced("lab_box_2", name), {}) for name in long),
        call("lab_box_2__odd_parameters", {"size_": 1, "tags__": ["a"]}),
        call("lab_box_2__either", {"path": "p"}),
    )
    assert [json.loads(answer) for answer in answers] == [
        *({"tool": name, "arguments": {}} for name in long),
        {"tool": "odd_parameters", "arguments": {"size>": 1, "tags[]": ["a"]}},
        {"tool": "either", "arguments": {"path": "p"}},
    ]
    assert api.requests[0].tools[-1]["description"].startswith("[worker: lab_box_2] The lab.")


async def test_every_kind_of_content_reaches_the_model_or_a_file(start, api, box):
    kinds = "svg audio blob text_resource link structured_only empty_error png error_with_image"
    calls = [call("box__content", {"kind": kind}) for kind in kinds.split()]
    svg, audio, blob, notes, link, structured, *_ = await results(start(box), api, *calls)
    for text, opening in [(svg, b"<svg"), (audio, b"RIFF"), (blob, bytes(range(256)))]:
        assert Path(re.search(r" as (\S+)\]", text)[1]).read_bytes().startswith(opening)
    assert "the notes" in notes and "report.pdf" in link and "42" in structured
    empty, png, broken = api.requests[-1].results[-3:]
    assert empty["is_error"] and broken["is_error"]
    assert "image" in [block["type"] for block in png["content"]]


async def test_a_huge_result_is_clipped_and_saved_whole(start, api, box):
    [text] = await results(start(box), api, call("box__big", {"megabytes": 8}))
    assert len(text) <= RESULT_LIMIT + 1000
    saved = Path(re.search(r"/[\w./-]+\w", text)[0])
    assert "START" + "x" * 8 * 2**20 + "END" in saved.read_text()


async def test_a_session_lasts_for_one_conversation(start, api, box):
    driver = start(box)
    ask = ("box__delegate", {"task": "session", "session": "work"})
    first, second = await results(driver, api, call(*ask), call(*ask))
    await driver.enter("/clear")
    assert [first] == [second] != await results(driver, api, call(*ask))


async def test_dagent_withholds_local_tools_and_other_workers(start, api, box, tmp_path):
    local, other, own = await results(
        start(box, box | {"name": "other"}),
        api,
        call("bash", {"command": "touch ran"}),
        call("other__delegate", {"task": "hi"}),
        call("box__delegate", {"task": "hi"}),
        line="/dagent box go",
    )
    assert "withheld" in local and "withheld" in other and "did: hi" in own
    assert not (tmp_path / "ran").exists()
    assert not {"bash", "other__delegate"} & set(api.requests[0].tool_names)


async def test_500_tools_load_little_up_front_and_stay_reachable(start, api):
    driver = start({"name": "box", "command": toy_command("--extra-tools", 500)})
    await driver.router.fleet.roster.named("box").connected()
    [answer] = await results(driver, api, call("box__extra_499", {"text": "hi"}))
    tools = api.requests[0].tools
    assert json.loads(answer)["tool"] == "extra_499"
    assert sum(bool(tool.get("defer_loading")) for tool in tools) == 500
    assert len(json.dumps([tool for tool in tools if not tool.get("defer_loading")])) <= 25_000
    assert any("tool_search" in tool.get("type", "") for tool in tools)
    search = server_call("tool_search_tool_bm25", {"query": "extra 7"}, id="srvtoolu_1")
    found = tool_search_result("srvtoolu_1", ["box__extra_7"])
    api.script(Reply(search, found, call("box__extra_7", {"text": "hi"})), "found it", "without it")
    assert await driver.output("use the seventh") == "found it"
    assert json.loads(api.requests[-1].result_texts[0])["tool"] == "extra_7"
    # The history now refers to a tool that is no longer declared.
    write_config(driver.config, [])
    assert (await driver.output("and now?")).endswith("without it")


async def test_a_worker_that_is_late_or_crashes_comes_back_and_harms_no_other(start, box):
    port = free_port()
    driver = start(box, {"name": "late", "url": f"http://127.0.0.1:{port}/mcp"})
    assert "connection refused" in await driver.output("/send late hi", code=1)
    with toy_http(port=port):
        assert "did: hi" in await driver.output("/send late hi")
        assert "lost" in await driver.output("/send late crash", code=1)
        assert "did: hi" in await driver.output("/send box hi")
    with toy_http(port=port):
        assert "did: back" in await driver.output("/send late back")


async def test_a_call_past_its_deadline_is_not_sent_again(start, api, tmp_path):
    command = toy_command("--log", tmp_path / "log")
    driver = start({"name": "box", "command": command, "timeout_seconds": 0.5})
    await driver.router.fleet.roster.named("box").connected()
    [text] = await results(driver, api, call("box__delegate", {"task": f"wait {tmp_path}/go"}))
    assert re.search("still.* running", text)
    (tmp_path / "go").touch()
    await driver.reaches("done")
    assert [line["event"] for line in read_log(tmp_path / "log")] == ["start", "end"]


async def test_an_edit_applies_and_a_broken_one_keeps_the_fleet(start, box):
    driver = start(box)
    await driver.output("/send box hi")
    write_config(driver.config, [box, box | {"name": "new"}])
    assert "2 done" in await driver.output("/send all hi")
    driver.config.write_text("[mcp")
    output = await driver.output("/send all hi")
    assert "2 done" in output and "not valid TOML" in output


async def test_tokens_written_in_an_imported_file_are_masked(start, box, home):
    entries = {
        "box": {"url": box["url"], "headers": {"Authorization": "Bearer header-literal"}},
        "tool": {"command": "true", "env": {"GH_TOKEN": "env-literal", "MODE": "production"}},
    }
    (home / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    driver = start(mcp={"import": "mcp.json"})
    output = await driver.output("/send box header-literal env-literal production")
    assert "did: [secret] [secret] production" in output


async def test_any_targets_select_each_worker_once_or_are_refused(start, box):
    roster = start(box | {"tags": ["gpu"]}, box | {"name": "b"}).router.fleet.roster
    meaning = {"box": {"box"}, "b": {"b"}, "@gpu": {"box"}, "all": {"box", "b"}}

    @given(st.lists(st.sampled_from(list(meaning)) | st.text("@abox*é", min_size=1), min_size=1))
    def check(words):
        if all(word in meaning for word in words):
            chosen = sorted(worker.name for worker in roster.targets([", ".join(words)]))
            assert chosen == sorted(set().union(*map(meaning.get, words)))
        else:
            with pytest.raises(UsageError):
                roster.targets(words)

    check()


def test_the_doctor_names_each_fault(program, box):
    run = program(box, {"name": "dead", "url": "http://127.0.0.1:1/mcp"}).run("--doctor")
    assert run.returncode == 1
    for line in ("ok +API key", "ok +bash", r"ok +box +\d+ tools", "FAIL dead +connection refused"):
        assert re.search(f"(?m)^{line}", run.stdout), run.stdout
