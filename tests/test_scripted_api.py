"""Every other test trusts the scripted API to refuse bad requests, so each rule is tried here."""

import asyncio
import base64
import io
import threading

import anthropic
import pytest
from PIL import Image

from tests import scripted_api as script
from tests.scripted_api import HttpError, Reply, ScriptedApi, call, gate, text, thinking
from tests.support.waiting import until

SONNET, SONNET_5, SONNET_4_6 = "claude-sonnet-5-5", "claude-sonnet-5", "claude-sonnet-4-6"
HAIKU = "claude-haiku-4-5"
BASH = {"type": "bash_20250124", "name": "bash"}
SEARCH = {"type": "web_search_20260318", "name": "web_search"}
TOOLSET = {"type": "computer_toolset_20260801"}
OLD_COMPUTER = {"type": "computer_20251124", "name": "computer"}
OLD_COMPUTER |= {"display_width_px": 800, "display_height_px": 600}
OLD_COMPUTER_BETA = ["computer-use-2025-11-24"]
MARK, HOUR_MARK = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
COMPACTING = {"compaction": {"type": "summarize"}, "betas": ["compact-2026-09-04"]}
USE = {"type": "tool_use", "id": "a", "name": "bash", "input": {}}
SCREENSHOT = USE | {"name": "screenshot", "toolset_name": "computer"}
SERVER_USE = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}


def words(s="hi", **fields):
    return {"type": "text", "text": s, **fields}


def message(role, *blocks):
    return {"role": role, "content": [words(b) if isinstance(b, str) else b for b in blocks]}


def user(*blocks):
    return message("user", *blocks)


def assistant(*blocks):
    return message("assistant", *blocks)


def result(content="ok", id="a", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def custom(name="t", **schema):
    return {"name": name, "input_schema": {"type": "object", **schema}}


def image(width=8, height=8, format="png", media_type=None, padding=0, **options):
    file = io.BytesIO()
    Image.new("L", (width, height)).save(file, format, **options)
    data = base64.b64encode(file.getvalue() + bytes(padding)).decode()
    source = {"type": "base64", "media_type": media_type or f"image/{format}", "data": data}
    return {"type": "image", "source": source}


def said(*blocks, **body):
    return {"messages": [user(*blocks)], **body}


def answered(*blocks, calls=(USE,), **body):
    return {"messages": [user("hi"), assistant(*calls), user(*blocks)], **body}


def shown(picture):
    return answered(result([picture], toolset_name="computer"), calls=[SCREENSHOT], tools=[TOOLSET])


def replayed(reply):
    return assistant(*(block.to_dict() for block in reply.content))


@pytest.fixture
def api():
    with ScriptedApi() as api:
        api.respond = lambda request: "ok"
        yield api


@pytest.fixture
async def client(api):
    # Loading the system's certificates for each client would take most of this file's time.
    http = anthropic.DefaultAsyncHttpxClient(verify=False)
    async with anthropic.AsyncAnthropic(
        base_url=api.url, max_retries=0, http_client=http
    ) as client:
        yield client


@pytest.fixture
def stream(client):
    def stream(**body):
        defaults = {"model": SONNET, "max_tokens": 4096, "messages": [user("hi")]}
        return client.beta.messages.stream(**defaults | body)

    return stream


@pytest.fixture
def send(stream):
    async def send(**body):
        async with stream(**body) as events:
            return await events.get_final_message()

    return send


REFUSED = [
    ("thinking.type.disabled", {"thinking": {"type": "disabled"}}),
    ("thinking.type.adaptive", {"model": HAIKU, "thinking": {"type": "adaptive"}}),
    ("budget_tokens", {"model": HAIKU, "thinking": {"type": "enabled", "budget_tokens": 4096}}),
    ("at effort max", {"thinking": {"type": "between_tools"}, "output_config": {"effort": "max"}}),
    ("display: Extra", {"thinking": {"type": "between_tools", "display": "summarized"}}),
    ("thinking-display-updates", {"thinking": {"type": "adaptive", "display": "updates"}}),
    ("effort level 'low'", {"model": HAIKU, "output_config": {"effort": "low"}}),
    ("effort level 'xhigh'", {"model": SONNET_4_6, "output_config": {"effort": "xhigh"}}),
    ("temperature: Extra", {"extra_body": {"temperature": 0}}),
    ("forcing tool use", {"tools": [BASH], "tool_choice": {"type": "any"}}),
    ("max_tokens: 64001 > 64000", {"model": HAIKU, "max_tokens": 64_001}),
    ("anthropic-beta", {"betas": []}),
    ("`made-up`", {"betas": ["made-up"]}),
    (
        "does not support tool types: computer_toolset_20260801, web_search_20260318.",
        {"model": HAIKU, "tools": [TOOLSET, BASH, SEARCH]},
    ),
    ("tool types: computer_20251124.", {"tools": [OLD_COMPUTER], "betas": OLD_COMPUTER_BETA}),
    ("Input tag 'computer_20251124'", {"model": SONNET_4_6, "tools": [OLD_COMPUTER]}),
    ("Input tag 'bash_1'", {"tools": [BASH | {"type": "bash_1"}]}),
    ("name: Input should be 'bash'", {"tools": [BASH | {"name": "shell"}]}),
    ("description: Extra", {"tools": [BASH | {"description": "A shell."}]}),
    ("name: String should match", {"tools": [custom("a.b")]}),
    ("name: String should match", {"tools": [custom("x" * 65)]}),
    ("must be unique", {"tools": [custom(), custom()]}),
    ("must be unique", {"tools": [TOOLSET, custom("computer")]}),
    ("input_schema: Field required", {"tools": [{"name": "t"}]}),
    ("should be 'object'", {"tools": [custom(type="string")]}),
    ("at the top level", {"tools": [custom(anyOf=[])]}),
    ("Property keys", {"tools": [custom(properties={"size>": {}})]}),
    ("cannot be deferred", {"tools": [custom() | {"defer_loading": True}]}),
    ("cannot have cache", {"tools": [custom() | {"defer_loading": True, "cache_control": MARK}]}),
    ("'gone' not found", answered(result([{"type": "tool_reference", "tool_name": "gone"}]))),
    ("without `tool_result`", answered("no result")),
    ("without `tool_result`", answered("text first", result())),
    ("without `tool_result`", answered(result(), calls=[USE, USE | {"id": "b"}])),
    ("unexpected `tool_use_id`", said(result())),
    ("unexpected `tool_use_id`", answered(result(), result())),
    ("ids must be unique", {"messages": answered(result())["messages"] * 2}),
    ("toolset_name", answered(result(), calls=[SCREENSHOT])),
    ("cannot be empty if `is_error`", answered(result("", is_error=True))),
    ("must be text if `is_error`", answered(result([image()], is_error=True))),
    ("must be non-empty", said("")),
    ("non-whitespace", answered(result([words(" \n")]))),
    ("non-empty content", said()),
    ("parsed_output: Extra", said(words(parsed_output=None))),
    ("prefill", {"messages": [user("hi"), assistant("The answer is")]}),
    ("`web_search_tool_result`", answered(result(), "more", calls=[SERVER_USE, USE])),
    ("not in `tools`", answered(result(), calls=[SERVER_USE, USE])),
    ("Could not process image", said(image(format="bmp"))),
    ("does not match the provided media type", said(image(media_type="image/jpeg"))),
    ("exceeds 10 MB", said(image(padding=8 * 2**20))),
    *(("8000 pixels", said(image(8, 8001, kind))) for kind in ("png", "jpeg", "gif", "webp")),
    ("8000 pixels", said(image(8001, 8, "webp", lossless=True))),
    ("many-image", said(image(2001, 8), *[image()] * 20)),
    ("too many images", said(*[image()] * 101, model=HAIKU)),
    ("screenshot of 2577x8", shown(image(2577, 8))),
    ("screenshot of 2000x2000", shown(image(2000, 2000))),
    ("Found 5", said(*[words(cache_control=MARK)] * 4, cache_control=MARK)),
    ("must not come after", said(words(cache_control=MARK), cache_control=HOUR_MARK)),
    ("prompt is too long", said("x" * 900_000, model=HAIKU)),
    ("role 'system'", {"model": SONNET_5, "messages": [user("hi"), message("system", "x")]}),
    ("must be last", {"messages": [user("hi"), message("system", "x"), user("hi")]}),
    ("compact-2026-09-04", {"compaction": {"type": "summarize"}}),
    ("does not support compaction", {"model": HAIKU, **COMPACTING}),
    ("without `tool_result`", {"messages": [user("hi"), assistant(USE)], **COMPACTING}),
]
ACCEPTED = [
    *({"model": model} for model in script.MODELS),
    {"model": HAIKU, "thinking": {"type": "enabled", "budget_tokens": 1024}},
    {"model": HAIKU, "tools": [SEARCH | {"allowed_callers": ["direct"]}]},
    {"model": SONNET_4_6, "tools": [OLD_COMPUTER], "betas": OLD_COMPUTER_BETA},
    {"tools": [TOOLSET, BASH, SEARCH, custom("x" * 64), custom() | {"defer_loading": True}]},
    {"messages": [*answered(result(""))["messages"], user("more"), message("system", "x")]},
    answered(result(), calls=[SERVER_USE, USE], tools=[SEARCH]),
    shown(image(2576, 8)),
    said(*(image(8000, 8, kind) for kind in ("png", "jpeg", "gif", "webp") * 5)),
    said(words(cache_control=HOUR_MARK), *[words(cache_control=MARK)] * 2, cache_control=MARK),
]


@pytest.mark.parametrize(("reason", "body"), REFUSED, ids=[reason for reason, _ in REFUSED])
async def test_a_bad_request_is_refused_with_its_reason(api, send, reason, body):
    await send()  # What it remembers of a good request must not let a bad one through.
    with pytest.raises(anthropic.BadRequestError) as refusal:
        await send(**body)
    assert reason in refusal.value.api_message
    assert api.rejections == [refusal.value.api_message]
    assert len(api.requests) == 1


@pytest.mark.parametrize("body", ACCEPTED)
async def test_a_good_request_is_answered(send, body):
    assert (await send(**body)).content[0].text == "ok"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, lambda: {"extra_headers": {"Authorization": "Bearer wrong"}}),
        (404, lambda: {"model": "claude-made-up"}),
        (413, lambda: said("x" * 32_000_000)),
    ],
)
async def test_keys_models_and_sizes_have_their_own_statuses(send, status, body):
    with pytest.raises(anthropic.APIStatusError) as refusal:
        await send(**body())
    assert refusal.value.status_code == status


async def test_an_account_can_have_a_smaller_window_and_fewer_tools(api, send):
    api.context_window, api.rejected_tool_types = 100, [BASH["type"]]
    for body, reason in [(said("x" * 500), "> 100 maximum"), ({"tools": [BASH]}, "tool types")]:
        with pytest.raises(anthropic.BadRequestError, match=reason):
            await send(**body)


async def test_the_script_is_played_in_order_and_then_runs_out(api, send):
    api.respond = None
    slow_down = HttpError(429, "rate_limit_error", "Slow down", {"retry-after": "7"})
    api.script(slow_down, lambda request: Reply(f"{request.result_texts} {request.user_text}"))
    with pytest.raises(anthropic.RateLimitError) as refusal:
        await send()
    assert refusal.value.response.headers["retry-after"] == "7"
    assert (await send(**answered(result(), "more"))).content[0].text == "['ok'] more"
    with pytest.raises(anthropic.BadRequestError):
        await send()
    assert api.rejections == ["the script ran out of replies"]


async def test_every_kind_of_block_arrives_and_can_be_replayed(api, send):
    citation = {"type": "web_search_result_location", "url": "https://a.example", "title": "A"}
    citation |= {"cited_text": "a", "encrypted_index": "i"}
    blocks = [thinking("Hmm."), text("Cited.", citations=[citation])]
    for name, outcome in [
        ("web_search", script.search_result("1", [("A", "https://a.example")])),
        ("web_fetch", script.fetch_result("2", "https://a.example", "page")),
        ("web_fetch", script.server_error("3", "web_fetch", "url_not_accessible")),
        ("tool_search_tool_bm25", script.tool_search_result("4", ["t"])),
    ]:
        blocks += [script.server_call(name, {"query": "q"}, id=str(len(blocks) // 2)), outcome]
    api.script(Reply(*blocks, call("t", {"naïve": [1, "é"]}, id="a")))
    body = {"tools": [SEARCH, custom() | {"defer_loading": True}]}
    body["thinking"] = {"type": "adaptive", "display": "summarized"}
    reply = await send(**body)
    assert reply.stop_reason == "tool_use"
    assert reply.content[0].thinking == "Hmm."
    assert reply.content[1].citations[0].to_dict() == citation
    assert reply.content[-1].input == {"naïve": [1, "é"]}
    await send(messages=[user("hi"), replayed(reply), user(result())], **body)


async def test_a_computer_call_takes_the_form_of_the_declared_tool(api, send):
    api.respond = lambda request: Reply(script.computer_call("key", {"text": "a"}))
    (new,) = (await send(tools=[TOOLSET])).content
    (old,) = (await send(model=SONNET_5, tools=[OLD_COMPUTER], betas=OLD_COMPUTER_BETA)).content
    assert (new.name, new.toolset_name, new.input) == ("key", "computer", {"text": "a"})
    assert (old.name, old.input) == ("computer", {"action": "key", "text": "a"})
    assert [request.tool_names for request in api.requests] == [["computer"]] * 2


async def test_a_paused_turn_may_be_sent_back_as_it_is(api, send):
    api.script(Reply("Still searching.", stop_reason="pause_turn"))
    assert (await send(messages=[user("hi"), replayed(await send())])).stop_reason == "end_turn"


@pytest.mark.parametrize("change", [{"system": "new"}, {"tools": [BASH]}, {"first": "other"}])
async def test_thinking_is_bound_to_all_that_came_before_it(api, send, change):
    async def carry_on(reply, first="hi", **body):
        return await send(messages=[user(first), replayed(reply), user("more")], **body)

    api.respond = lambda request: Reply(thinking("Hmm."), "Yes.")
    reply = await send()
    assert reply.content[0].thinking == ""
    await carry_on(reply, words(cache_control=MARK), model="claude-opus-5-5")
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await carry_on(reply, **change)
    await carry_on(reply, model=SONNET_5, **change)
    reply.content[0].thinking = "edited"
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        await carry_on(reply, model=SONNET_5)


async def test_the_cache_is_read_only_as_far_as_the_prefix_is_unchanged(send):
    async def usage(*more, system="s" * 4000, **body):
        system = [words(system, cache_control=HOUR_MARK)]
        return (
            await send(**said("m" * 8000, *more, system=system, cache_control=MARK, **body))
        ).usage

    first = await usage()
    hour = first.cache_creation.ephemeral_1h_input_tokens
    assert 0 < hour < first.cache_creation.ephemeral_5m_input_tokens
    assert (await usage("more")).cache_read_input_tokens == first.cache_creation_input_tokens
    assert (await usage(*["past the look-back"] * 21)).cache_read_input_tokens == hour
    assert (await usage(output_config={"effort": "low"})).cache_read_input_tokens == hour
    assert (await usage(tools=[BASH])).cache_read_input_tokens == 0
    assert (await usage(model=HAIKU)).cache_creation_input_tokens == 0


async def test_a_summary_is_replayed_unchanged_and_with_its_beta(api, send):
    api.script("Not for the compaction.")
    reply = await send(**COMPACTING)
    assert (reply.stop_reason, reply.usage.iterations[0].type) == ("compaction", "compaction")
    messages, betas = [replayed(reply), user("more")], COMPACTING["betas"]
    assert (await send(messages=messages, betas=betas)).content[0].text == "Not for the compaction."
    with pytest.raises(anthropic.BadRequestError, match=betas[0]):
        await send(messages=messages)
    messages[0]["content"][0]["content"] = "edited"
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        await send(messages=messages, betas=betas)


@pytest.mark.parametrize("fault", ["cut", "overloaded", "eof"])
@pytest.mark.parametrize(("inside", "expected"), [(False, "one"), (True, "onehalf")])
async def test_a_fault_strikes_where_it_is_scripted(api, stream, fault, inside, expected):
    api.script(Reply("one", "halfHALF", "three", fault=fault, fault_after=1, fault_inside=inside))
    received, outcome = "", "eof"
    async with stream() as events:
        try:
            async for piece in events.text_stream:
                received += piece
        except anthropic.APIConnectionError:
            outcome = "cut"
        except anthropic.APIStatusError as error:
            outcome = error.type.removesuffix("_error")
        assert events.current_message_snapshot.stop_reason is None
    assert (received, outcome) == (expected, fault)


async def test_a_gate_holds_the_stream_and_a_hang_lasts_until_the_client_goes(api, stream):
    opened = threading.Event()
    api.script(Reply("a", gate(opened), "b", fault="hang"))
    async with stream() as events:
        assert await anext(events.text_stream) == "a"
        second = asyncio.ensure_future(anext(events.text_stream))
        assert not (await asyncio.wait([second], timeout=0.05))[0]
        opened.set()
        assert await second == "b"
        assert api.requests[0].finished_at is None
    await until(lambda: api.requests[0].finished_at)


async def test_a_reply_is_no_quicker_than_it_is_scripted(api, send):
    api.script(Reply(text("a b c", seconds=0.03), call("t", seconds=0.03), first_delay=0.03))
    await send()
    (request,) = api.requests
    assert request.first_text_at - request.received_at >= 0.03
    assert request.finished_at - request.received_at >= 0.09


async def test_max_tokens_leaves_a_call_with_plausible_partial_input(api, send):
    api.script(Reply(call("t", {"path": "a", "text": "x" * 99}), stop_reason="max_tokens"))
    assert (await send()).content[0].input == {"path": "a"}


async def test_models_are_listed_with_their_capabilities(client):
    assert [model.id async for model in client.models.list()] == list(script.MODELS)
    haiku = await client.beta.models.retrieve(HAIKU)
    assert haiku.max_input_tokens == 200_000
    assert haiku.capabilities.thinking.types.enabled.supported
    assert not haiku.capabilities.compaction.supported


async def test_other_clients_are_served_unchecked_when_not_strict(api, client):
    api.strict = api.keep_requests = False
    body = {"model": "any", "messages": [user("")]}
    for _ in range(2):
        assert (await client.beta.messages.create(max_tokens=9, **body)).content[0].text == "ok"
    assert (await client.messages.count_tokens(**body)).input_tokens > 0
    assert len(api.requests) == 1
