"""What the user types during a turn reaches the model as soon as the API allows."""

from core import events
from tests.loop.rig import here
from tests.scripted_api import Reply, search_result, server_call
from tests.support.waiting import until


def type_at(rig, kind, text):
    """The user types `text` at the first event of that kind."""

    def hear(event):
        if isinstance(event, kind) and len(rig.of(kind)) == 1:
            rig.conversation.hold(text)

    rig.on_event = hear


async def test_text_typed_during_a_call_follows_its_result(api, rig):
    type_at(rig, events.CallStarted, "Use the other disk.")
    api.script(Reply(here("a")), "Done.")
    await rig.begin()
    assert api.requests[1].result_texts == ["did a"]
    assert api.requests[1].user_text == "Use the other disk."
    assert rig.of(events.Steered) == [events.Steered("Use the other disk.")]


async def test_text_typed_during_the_last_reply_gets_an_answer(api, rig):
    type_at(rig, events.Text, "In French.")
    api.script("Hello.", "Bonjour.")
    assert (await rig.begin()).answer == "Bonjour."
    assert api.requests[1].user_text == "In French."


async def test_text_is_held_while_a_server_tool_is_unanswered(api, rig):
    type_at(rig, events.CallStarted, "Green tea.")
    search = server_call("web_search", {"query": "tea"}, "s1")
    api.script(Reply(search, here("a")), Reply(search_result("s1", []), here("b")), "Done.")
    await rig.begin()
    assert [request.user_text for request in api.requests] == ["Go.", "", "Green tea."]


async def test_held_text_outlives_a_cancel_and_a_restart(api, rig):
    api.script(Reply(here("a", hang=True)), "Done.")
    turn = rig.begin()
    await until(lambda: rig.ran)
    rig.conversation.hold("Typed ahead.")
    turn.cancel()
    await turn
    rig.reopen()
    await rig.begin("Next.")
    assert api.requests[1].user_text == "Typed ahead.\nNext."
