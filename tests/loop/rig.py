"""The loop with no front end, and tools that a test can hold up and count."""

import asyncio
import functools
import io
from pathlib import Path

from PIL import Image as Pillow

from core import events
from core.chat import Turn
from core.config import ConfigFile
from core.conversation import Conversation
from core.local_tools import local_tools
from core.store.database import Database
from core.store.schema import ROUTER_MIGRATIONS
from core.tools import Toolset
from core.toolspec import LOCAL, Host, Image, Result, Tool
from tests.scripted_api import call
from tests.scripted_api.request import blocks_of
from tests.support.programs import write_config


@functools.cache
def png(width, height):
    file = io.BytesIO()
    Pillow.new("RGB", (width, height), "teal").save(file, "PNG")
    return file.getvalue()


def here(label, **more):
    """A call on this machine. `hang`, `text` and `images` (a list of sizes) shape its result."""
    return call("work", {"label": label, **more})


def there(label, **more):
    return call("far__work", {"label": label, **more})


def bash(command):
    return call("bash", {"command": command})


def blocks(request, kind):
    return [
        b
        for message in request.messages
        for b in blocks_of(message["content"])
        if b["type"] == kind
    ]


def images(request):
    parts = (part for result in blocks(request, "tool_result") for part in result["content"])
    return [part for part in parts if part["type"] == "image"]


def words(request):
    return "\n".join(block["text"] for block in blocks(request, "text"))


def repeats_prefix(earlier, later):
    """Whether `later` begins with every byte of `earlier` up to the end of its last message."""
    return later.raw.startswith(earlier.raw[: earlier.raw.rindex(b"]")])


class Rig:
    """It is also the turn's Situation."""

    def __init__(self, folder, claude, resume=None, **sections):
        self.cwd = Path(folder)
        self.claude = claude
        self.host = Host(ConfigFile(write_config(self.cwd / "rig.toml", **sections)))
        self.db = Database(self.cwd / "rig.db", ROUTER_MIGRATIONS)
        self.conversation = Conversation(self.db, self.host.secrets, resume)
        self.events, self.ran = [], []
        self.on_event = lambda event: None
        self.on_call = lambda label: None
        self.release = asyncio.Event()
        self.tools = [
            Tool("work", "Works here.", {"type": "object"}, self._work, LOCAL),
            Tool("far__work", "Works there.", {"type": "object"}, self._work, "far"),
            Tool(
                "computer", "", {"type": "object"}, self._work, LOCAL, "computer_toolset_20260801"
            ),
            *(tool for tool in local_tools() if tool.name.startswith("web_")),
        ]

    def turn(self, think=False):
        return Turn(self.claude, self.host, self.conversation, self, self._hear, think=think)

    def begin(self, text="Go.", think=False):
        return asyncio.create_task(self.turn(think).run(text))

    def reopen(self):
        self.conversation.close()
        self.conversation = Conversation(self.db, self.host.secrets, self.conversation.id)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def notices(self):
        return [notice.text for notice in self.of(events.Notice)]

    async def briefing(self):
        return "Be brief. " * 300, Toolset(self.tools)

    def deliver_news(self):
        pass

    def open_work(self):
        return "Task t1 is still open."

    def lost_call(self, id):
        return None

    def _hear(self, event):
        self.events.append(event)
        self.on_event(event)

    async def _work(self, call, arguments):
        label = arguments.get("label") or arguments["action"]
        self.ran.append(label)
        self.on_call(label)
        await (self.release.wait() if arguments.get("hang") else asyncio.sleep(0))
        sizes = [(1280, 800)] if label == "screenshot" else arguments.get("images", ())
        pictures = tuple(Image(png(*size)) for size in sizes)
        text = arguments.get("text", f"did {label}") * arguments.get("times", 1)
        return Result(text, pictures, arguments.get("outcome", "done"))
