"""Prices, /cost, and keeping the cache warm."""

import asyncio

import pytest

from core import events
from core.model import keep_warm
from core.model.prices import price
from core.store import spending
from tests.loop.rig import there
from tests.scripted_api import HttpError, Reply, search_result, server_call
from tests.support.waiting import until

PUBLISHED = {  # Dollars a million tokens: in, out, read from the cache.
    "sonnet-5-5": (2, 10, 0.1),
    "opus-5-5": (4, 20, 0.2),
    "fable-5-2": (8, 40, 0.2),
    "haiku-5-5": (0.1, 0.5, 0.01),
    "opus-5": (5, 25, 0.5),
    "sonnet-5": (2, 10, 0.2),
    "opus-4-8": (5, 25, 0.5),
    "sonnet-4-6": (3, 15, 0.3),
    "haiku-4-5": (1, 5, 0.1),
}


@pytest.mark.parametrize("model", PUBLISHED)
def test_prices_are_the_published_ones(model):
    fresh, out, read = PUBLISHED[model]
    usage = events.Usage(f"claude-{model}", 1000, 2000, 30_000, 4000, web_searches=2)
    expected = (1000 * fresh + 2000 * out + 30_000 * read + 4000 * fresh * 1.25) / 1e6 + 0.02
    assert price(usage) == pytest.approx(expected)


async def test_cost_adds_up_what_the_api_counted_by_turn_and_across_a_restart(api, start):
    router = start()
    api.script("One.", Reply(server_call("web_search", {}, "s"), search_result("s", []), "Two."))
    await router.output("first")
    await router.output("second")
    await router.output("/compact")
    await router.close()
    rows = [line.split(" | ") for line in (await start(resume="").output("/cost")).splitlines()]
    assert [row[:2] for row in rows] == [["turn 1", "1"], ["turn 2", "2"], ["conversation", "3"]]
    fresh, written, read, out = (
        sum(request.usage[f"{kind}_tokens"] for request in api.requests)
        for kind in ("input", "cache_creation_input", "cache_read_input", "output")
    )
    total = fresh + written + read
    dollars = (fresh * 2 + written * 2.5 + read * 0.1 + out * 10) / 1e6 + 0.01
    assert rows[-1][2:] == [f"{total:,}", f"{read / total:.0%}", f"{out:,}", f"${dollars:.4f}"]


async def test_an_unknown_price_shows_as_unknown(api, rig):
    api.strict, api.respond = False, "Hello."
    rig.conversation.choose_model("smol")
    await rig.begin()
    assert spending.total(rig.db, rig.conversation.id).cost == "unknown"
    rig.conversation.choose_model("claude-opus-5")
    await rig.begin()
    assert spending.total(rig.db, rig.conversation.id).cost.endswith(" + unknown")


@pytest.fixture
def long_call(api, rig, monkeypatch):
    """Runs a turn whose call lasts well past `expected` refreshes, and returns those made."""
    monkeypatch.setattr(keep_warm, "INTERVAL", 0.03)

    def refreshes():
        return [request for request in api.requests if request.body["max_tokens"] == 0]

    async def run(expected, think=False):
        def reply(request):
            return "Done." if request.results else Reply(there("long", hang=True))

        api.respond = reply
        turn = rig.begin(think=think)
        await until(lambda: rig.ran and len(refreshes()) >= expected)
        await asyncio.sleep(5 * keep_warm.INTERVAL)
        rig.release.set()
        assert (await turn).answer == "Done."
        return refreshes()

    return run


async def test_a_long_call_keeps_the_cache_warm_until_that_stops_paying(api, rig, long_call):
    api.script("Cached.")
    await rig.begin()
    refreshes = await long_call(11)
    assert len(refreshes) == 11
    asked = next(request for request in api.requests[1:] if request not in refreshes)
    assert all(request.messages == asked.messages for request in refreshes)
    assert refreshes[-1].usage["cache_creation_input_tokens"] == 0
    assert spending.total(rig.db, rig.conversation.id).requests == len(api.requests)


async def test_a_refresh_that_is_turned_down_is_not_tried_again(api, rig, long_call):
    api.warm = HttpError(400, "invalid_request_error", "max_tokens: must be at least 1")
    assert len(await long_call(1)) == 1
    assert rig.notices == []


@pytest.mark.parametrize("model", ["smol", "claude-haiku-4-5"])
async def test_no_refresh_where_it_cannot_help(api, rig, long_call, model):
    api.strict = False
    rig.conversation.choose_model(model)
    assert await long_call(0, think=True) == []
