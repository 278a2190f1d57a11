"""What each model is sent, and what happens when it turns something down."""

import itertools

import pytest

from core import events
from core.model.dialect import Dialect
from core.toolspec import Tool
from tests.loop.rig import bash, blocks, here, images, repeats_prefix
from tests.scripted_api import (
    MODELS,
    HttpError,
    Reply,
    call,
    computer_call,
    search_result,
    server_call,
    thinking,
)

DEEP_EFFORT = {"claude-sonnet-4-6": "max", "claude-haiku-4-5": None}


def bad_request(message):
    return HttpError(400, "invalid_request_error", message)


@pytest.mark.parametrize("model", MODELS)
async def test_each_model_accepts_every_tool_with_and_without_think(api, start, model):
    router = start(claude={"model": model})
    api.script("One.", Reply(thinking("Hm."), bash("true")), "Two.", "Three.")
    for line in ("plain", "/think hard", "plain again"):
        assert await router.enter(line) == 0
    plain, deep, _, after = (request.body for request in api.requests)
    assert len(plain["tools"]) == 22
    assert deep["thinking"]["type"] in ("adaptive", "enabled")
    assert deep.get("output_config", {}).get("effort") == DEEP_EFFORT.get(model, "xhigh")
    assert "output_config" not in plain | after
    assert router.notices == []


async def test_a_rejected_tool_type_is_swapped_or_dropped_and_said_once(api, start, rejections):
    api.rejected_tool_types = ("web_search_20260318", "web_search_20250305", "memory_20250818")
    router = start()
    api.script("One.", "Two.")
    assert [await router.enter("a"), await router.enter("b")] == [0, 0]
    assert len(rejections()) == 2
    for kind in api.rejected_tool_types:
        assert sum(kind in notice for notice in router.notices) == 1
    tools = dict(zip(api.requests[-1].tool_names, api.requests[-1].tools, strict=True))
    assert "web_search" not in tools
    assert "input_schema" in tools["memory"]


@pytest.mark.parametrize(
    ("complaint", "is_gone"),
    [
        ("output_config.effort: not supported", lambda r: "output_config" not in r.body),
        ("thinking.adaptive.display: not permitted", lambda r: "thinking" not in r.body),
        ("cache_control: not permitted", lambda r: b"cache_control" not in r.raw),
        ("Web search is not enabled here.", lambda r: "web_search" not in r.tool_names),
        ("tools.1.custom.input_schema: `image` is bad", lambda r: "far__work" not in r.tool_names),
        ("max_tokens: 128000 > 64000, the maximum", lambda r: r.body["max_tokens"] == 64000),
    ],
)
async def test_an_optional_feature_that_is_turned_down_stays_off(api, rig, complaint, is_gone):
    api.script(bad_request(complaint), "One.", "Two.")
    assert (await rig.begin(think=True)).answer == "One."
    assert (await rig.begin(think=True)).answer == "Two."
    assert [is_gone(request) for request in api.requests] == [False, True, True]
    assert len(rig.notices) == 1


async def test_thinking_is_replayed_until_the_tools_change(api, rig):
    api.script(*(Reply(thinking(f"Thought {n}."), "Said.") for n in range(4)))
    await rig.begin()
    rig.reopen()
    await rig.begin()
    del rig.tools[0]
    await rig.begin()
    rig.reopen()
    await rig.begin()
    replayed = [[b["thinking"] for b in blocks(request, "thinking")] for request in api.requests]
    assert replayed == [[], ["Thought 0."], [], ["Thought 2."]]


async def test_an_unforeseen_binding_error_never_reaches_the_user(api, rig):
    stale = bad_request("messages.1.content.0: The block is bound to a different conversation.")
    api.script(Reply(thinking("Hm."), here("a")), stale, "Done.")
    assert (await rig.begin()).answer == "Done."
    assert blocks(api.requests[-1], "thinking") == rig.notices == []


async def test_fifty_steps_repeat_their_prefix_byte_for_byte(api, start):
    router = start()
    for turn in range(5):
        look = call("memory", {"command": "view", "path": "/memories"})
        api.script(*[Reply(thinking("Hm."), "Looking, é.", look)] * 9, "Done.")
        assert await router.enter(f"turn {turn}") == 0
        if turn == 2:
            await router.close()
            router = start(resume="")
    assert len(api.requests) == 50
    assert all(repeats_prefix(*pair) for pair in itertools.pairwise(api.requests))
    assert all(request.usage["cache_read_input_tokens"] for request in api.requests[1:])


@pytest.mark.parametrize(
    "models", list(itertools.permutations(["sonnet-5-5", "sonnet-4-6", "haiku-4-5"]))
)
async def test_history_survives_a_switch_to_a_model_with_other_tools(api, rig, models):
    for n, model in enumerate(models):
        rig.conversation.choose_model(f"claude-{model}")
        search = server_call("web_search", {"query": "q"}, f"s{n}"), search_result(f"s{n}", [])
        api.script(Reply(thinking("Hm."), *search, computer_call("screenshot")), "Seen.")
        assert (await rig.begin()).answer == "Seen."
        assert api.requests[-1].body["model"] == f"claude-{model}"
    assert len(images(api.requests[-1])) == 3


async def test_model_lists_switches_and_is_remembered(api, start):
    router = start()
    api.respond = lambda request: request.body["model"]
    assert "claude-sonnet-5-5 | Claude Sonnet 5.5 | in use" in await router.output("/model")
    assert "Did you mean claude-opus-5-5?" in await router.output("/model claude-opsu-5-5", 2)
    await router.output("first")
    await router.output("/model haiku-4-5")
    assert await router.output("second") == "claude-haiku-4-5"
    await router.output("/clear")
    await router.close()
    assert await start(resume="").output("third") == "claude-haiku-4-5"


async def test_the_chosen_model_outlives_clear_without_saving_an_empty_conversation(api, start):
    router = start()
    api.respond = lambda request: request.body["model"]
    await router.output("/model opus-5")
    await router.output("/clear")
    assert "no other saved" in await router.output("/resume")
    assert await router.output("hello") == "claude-opus-5"


async def test_a_local_model_gets_explicit_schemas_and_no_server_tools(api, start):
    api.strict = False
    router = start(claude={"model": "smol", "builtin_tools": False})
    same_id = Reply(call("bash", {"command": "echo hi"}, id="call_0"))
    api.script(Reply(), same_id, same_id, "Done.")
    await router.output("ready?")
    assert await router.output("/think go") == "Done."
    request = api.requests[-1]
    assert len(request.tools) == 20
    assert all(set(tool) == {"name", "description", "input_schema"} for tool in request.tools)
    assert all(tool["description"] and tool["input_schema"]["properties"] for tool in request.tools)
    assert not request.betas
    assert request.messages[0] == {"role": "user", "content": "ready?\n\ngo"}
    assert not {"thinking", "output_config"} & set(request.body)
    assert len({block["id"] for block in blocks(request, "tool_use")}) == 2
    assert "hi" in request.result_texts[0]


def test_a_local_server_is_sent_no_schema_that_it_cannot_compile():
    word = {"type": "string", "pattern": r"\S", "maxLength": 1_000_000}
    grep = Tool("grep", "", {"properties": {"pattern": {"anyOf": [word]}}}, run=print)
    (local,) = Dialect("smol", builtin_tools=False).prefix("", (grep,)).definitions
    (claude,) = Dialect("claude-opus-5", builtin_tools=True).prefix("", (grep,)).definitions
    assert local["input_schema"] == {"properties": {"pattern": {"anyOf": [{"type": "string"}]}}}
    assert claude["input_schema"] == grep.schema


async def test_with_no_key_commands_work_and_a_turn_says_what_to_export(api, start, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    router = start()
    assert "conversation" in await router.output("/cost")
    assert await router.enter("hello") == 1
    (ending,) = router.of(events.TurnEnded)
    assert "export ANTHROPIC_API_KEY" in ending.reason
    assert "\n" not in ending.reason
    assert api.requests == []
