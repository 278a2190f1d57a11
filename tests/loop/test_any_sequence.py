"""No sequence of replies, faults and user actions leads to a request that the API rejects."""

import asyncio
import itertools
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from core.claude import Claude
from core.store import archive
from tests.loop.rig import Rig, blocks, here, there
from tests.scripted_api import (
    MODELS,
    HttpError,
    Reply,
    call,
    computer_call,
    search_result,
    server_call,
    text,
    thinking,
)

PARTS = (
    *("text", "blank", "cited", "thinking", "here", "there", "there", "failing", "picture"),
    *("screenshot", "unknown", "search", "open search"),
)
STOPS = (
    *[None] * 6,
    *("pause_turn", "max_tokens", "refusal", "schema_enforcement_failed"),
    "model_context_window_exceeded",
)
REPLIES = st.tuples(
    st.lists(st.sampled_from(PARTS), max_size=5),
    st.sampled_from(STOPS),
    st.sampled_from((*[None] * 7, "cut", "overloaded", "eof", "529")),
    st.booleans(),
)
TURNS = st.tuples(
    st.lists(st.sampled_from(("reopen", "compact", "tools", *list(MODELS)[4::3])), max_size=2),
    st.booleans(),
    st.lists(REPLIES, min_size=1, max_size=4),
    # By the number of events since the turn began.
    st.dictionaries(st.integers(1, 30), st.sampled_from(("steer", "tools", "cancel")), max_size=3),
)


class Story:
    def __init__(self, rig):
        self.rig = rig
        self.all_tools = rig.tools
        self.numbers = itertools.count()
        self.replies, self.typed = [], []

    async def turn(self, before, think, replies, during):
        for action in before:
            await self.rig.turn().compact() if action == "compact" else self.act(action)
        self.replies, count = list(replies), itertools.count(1)
        self.rig.on_event = lambda event: self.act(during.get(next(count)))
        self.task = self.rig.begin(self.new_text(), think)
        ending = await self.task
        self.rig.on_event = lambda event: None
        return ending

    def act(self, action):
        rig = self.rig
        if action == "steer":
            rig.conversation.hold(self.new_text())
        elif action == "cancel":
            asyncio.get_running_loop().call_soon(self.task.cancel)
        elif action == "tools":
            rig.tools = self.all_tools[:2] if rig.tools is self.all_tools else self.all_tools
        elif action == "reopen":
            rig.reopen()
        elif action:
            rig.conversation.choose_model(action)

    def new_text(self):
        self.typed.append(f"typed {next(self.numbers)}")
        return self.typed[-1]

    def respond(self, request):
        if not request.tools:
            return "A summary."
        parts, stop, fault, inside = next(iter(self.replies), (["text"], None, None, False))
        del self.replies[:1]
        if fault == "529":
            return HttpError(529, "overloaded_error", "Overloaded")
        answered = {block["tool_use_id"] for block in blocks(request, "web_search_tool_result")}
        waiting = [b["id"] for b in blocks(request, "server_tool_use") if b["id"] not in answered]
        content = [search_result(id, []) for id in waiting]
        content += [block for part in parts for block in self.blocks(part, request)]
        if stop == "pause_turn" and "web_search" not in request.tool_names:
            stop = None
        elif stop == "pause_turn":
            content += self.blocks("open search", request)
        return Reply(*content, stop_reason=stop, fault=fault, fault_inside=inside)

    def blocks(self, part, request):
        name = f"n{next(self.numbers)}"
        search = [server_call("web_search", {"query": name}, name), search_result(name, [])]
        search = search if "web_search" in request.tool_names else []
        return {
            "text": [text("So \ud83c", chunk=99)],
            "blank": [text(" ")],
            "cited": [text("Fact", chunk=99, citations=[{"url": "https://a.example"}])],
            "thinking": [thinking("Hm")],
            "here": [here(name)],
            "there": [there(name)],
            "failing": [there(name, text="", outcome="failed", images=[[9, 9]])],
            "picture": [here(name, images=[[9, 2100]])],
            "screenshot": [computer_call("zoom", {"label": name, "images": [[9, 9]]})],
            "unknown": [call("no such tool")],
            "search": search,
            "open search": search[:1],
        }[part]


async def play(api, turns):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(folder, Claude())
        story = Story(rig)
        api.respond = story.respond
        try:
            await story.turn([], False, [], {})
            for turn in turns:
                await story.turn(*turn)
            ending = await story.turn(["reopen"], False, [], {})
            return ending, story, archive.transcript(rig.db, rig.conversation.id)
        finally:
            rig.db.close()
            await rig.claude.aclose()


@settings(max_examples=80)
@given(turns=st.lists(TURNS, min_size=2, max_size=5))
def test_history_stays_valid_and_true(api, turns):
    api.rejections.clear()
    api.keep_requests = False
    ending, story, transcript = asyncio.run(play(api, turns))
    assert api.rejections == []
    assert ending.status == "done"
    assert [e.content[0]["text"] for e in transcript if e.kind == "said"] == story.typed
    stored = [block for entry in transcript for block in entry.content]
    results = {
        b["tool_use_id"]: b["content"][0]["text"] for b in stored if b["type"] == "tool_result"
    }
    calls = [block for block in stored if block["type"] == "tool_use"]
    said_to_have_run = [
        c["input"]["label"] for c in calls if not results[c["id"]].startswith("Not ")
    ]
    assert sorted(said_to_have_run) == sorted(story.rig.ran)
