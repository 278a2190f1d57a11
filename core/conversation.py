"""The only writer of history. Each change is committed before it is used."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from core import events
from core.history.images import Picture
from core.history.view import Marks, View, image_references, text_block, unanswered_server_calls
from core.model.dialect import Prefix
from core.secrets import Secrets
from core.store import archive, spending
from core.store.archive import Entry, Kind
from core.store.database import Database, StoreError, short_id, to_json
from core.toolspec import Json, Result

# Below the API's 100 images and 32 MB a request. Passing either hides the older half at once,
# because every change to earlier messages costs a cache miss.
MOST_IMAGES = 80
MOST_IMAGE_BYTES = 12_000_000
TOKENS_PER_IMAGE = 1600
CHARACTERS_PER_TOKEN = 3.5
# Left unmasked: a password that happens to spell a tool's name must not spoil the history.
IDENTIFIERS = ("type", "id", "name", "toolset_name", "tool_use_id", "signature")

NEVER_STARTED = Result("Not started: this call was never run.", outcome="never_sent")
UNKNOWN = Result(
    "Outcome unknown: the program stopped while this call was running. It may have taken effect "
    "wholly or in part, so check before repeating it.",
    outcome="unknown",
)


@dataclass
class OpenCall:
    row: int
    block: Json
    result: Json | None = None


def _call_ids(entry: Entry) -> list[str]:
    return [block["id"] for block in entry.content if block["type"] == "tool_use"]


class Conversation:
    def __init__(self, db: Database, secrets: Secrets, id: str | None = None) -> None:
        """Start a conversation, or go on with the saved one named `id`."""
        self.db = db
        self.id = id or short_id(8)
        self.output_dir = archive.output_dir(db, self.id)
        self._secrets = secrets
        self._view: View | None = None
        archive.claim(db, self.id)
        try:
            with archive.reading(db, self.id):
                self._load()
        except StoreError:
            self.close()
            raise

    def _load(self) -> None:
        saved = self.db.query("SELECT created, marks FROM conversations WHERE id = ?", self.id)
        self.created: float = saved[0]["created"] if saved else time.time()
        self.marks = Marks(**json.loads(saved[0]["marks"])) if saved else Marks()
        self.entries = archive.transcript(self.db, self.id, self.marks.start)
        self.call_ids = {id for entry in self.entries for id in _call_ids(entry)}
        self.held: list[str] = [row["text"] for row in self._rows("held_text")]
        self._calls: dict[str, OpenCall] = {}
        for row in self._rows("open_calls"):
            block = json.loads(row["block"])
            self._calls[block["id"]] = OpenCall(
                row["id"], block, json.loads(row["result"] or "null")
            )

    def close(self) -> None:
        self.db.locks.release(self.id)

    def messages(self, prefix: Prefix) -> list[Json]:
        """The messages to send after `prefix`."""
        if prefix.digest != self.marks.prefix:
            self.hide(prefix=prefix.digest)
        if self._view is None:
            self._view = View(self.entries, self.marks, prefix, self._image_data)
        return list(self._view.messages)

    @property
    def awaits_server(self) -> bool:
        """While a server tool is unanswered, the API takes no user text."""
        return bool(unanswered_server_calls(self.entries))

    @property
    def mid_reply(self) -> bool:
        """The next request asks the server to go on with its reply."""
        return self.awaits_server or (bool(self.entries) and self.entries[-1].kind == "reply")

    def choose_model(self, model: str) -> None:
        if self.entries:
            self.hide(model=model)
        else:  # Saving it now would put an empty conversation in the way of --continue.
            self.marks = replace(self.marks, model=model)

    def save(self, title: str = "", **marks: Any) -> None:
        """Make sure that the conversation is in the store, with `marks` changed."""
        changed = replace(self.marks, **marks)
        self.db.query(
            """INSERT INTO conversations VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
               updated = excluded.updated, marks = excluded.marks,
               title = iif(title = '', excluded.title, title)""",
            self.id,
            " ".join(self._secrets.clean(title)[:400].split())[:100],
            self.created,
            time.time(),
            to_json(vars(changed)),
        )
        self.marks = changed

    def hide(self, **marks: Any) -> None:
        """Change how earlier messages are sent. Thinking is bound to them, so it goes too."""
        self.save(thinking_from=self._next_position, **marks)
        self._view = None

    def hide_images(self) -> None:
        newest = max((image["id"] for image in image_references(self.entries)), default=0)
        self.hide(images_from=max(newest + 1, self.marks.images_from))

    def withhold_latest_input(self) -> None:
        """Leave out what followed the last reply, which would get later requests refused too."""
        replies = [e.position for e in self.entries if e.kind in ("reply", "summary")]
        latest = range(max(replies, default=-1) + 1, self._next_position)
        self.hide(withheld=[*self.marks.withheld, *latest])

    def hold(self, text: str) -> None:
        """Keep what the user typed until the next step."""
        text = self._secrets.clean(text)
        with self.transaction():
            self.save(title=text)
            self.db.insert("held_text", conversation=self.id, text=text)
        self.held.append(text)

    def take_held(self, *, into_history: bool) -> list[str]:
        if self.held:
            with self.transaction():
                for text in self.held if into_history else ():
                    self._add_text("said", text)
                self.db.query("DELETE FROM held_text WHERE conversation = ?", self.id)
        taken, self.held = self.held, []
        return taken

    def add_note(self, text: str) -> None:
        self._add_text("note", self._secrets.clean(text))

    def add_reply(self, blocks: list[Json]) -> None:
        kept = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        if kept:
            self._append("reply", [self._masked(block) for block in kept])

    def add_summary(self, block: Json, note: str) -> None:
        """From here on, requests carry `block` in place of every earlier message."""
        with self.transaction():
            self.hide(start=self._next_position, tokens=0, withheld=[])
            self.entries = []
            self._append("summary", [self._masked(block)])
            self.add_note(note)

    def record_usage(self, usage: events.Usage, context_tokens: int = 0) -> None:
        with self.transaction():
            self.save(tokens=context_tokens or self.marks.tokens)
            spending.record(self.db, self.id, usage)

    def start_call(self, block: Json) -> None:
        block = self._masked(block)
        row = self.db.insert("open_calls", conversation=self.id, block=to_json(block))
        self._calls[block["id"]] = OpenCall(row, block)

    def finish_call(
        self,
        id: str,
        result: Result,
        pictures: Sequence[Picture] = (),
        when_saved: Sequence[Callable[[], None]] = (),
    ) -> None:
        call = self._calls[id]
        # Kept in memory first, so that a full disk does not turn a known result into "unknown".
        call.result = self._result_block(call.block, result)
        with self.transaction():
            images = [self._save_image(picture) for picture in pictures]
            block = call.result | {"content": [*call.result["content"], *images]}
            self.db.update("open_calls", call.row, result=to_json(block))
            for action in when_saved:
                action()
        call.result = block

    def close_step(self, lost: Callable[[str], Result | None] = lambda id: None) -> None:
        """Give each call of the step its one result, however the step ended.

        `lost` says what became of a call that started and has no result here.
        """
        last = self.entries[-1].content if self.entries and self.entries[-1].kind == "reply" else []
        asked = [block for block in last if block["type"] == "tool_use"]
        if not asked and not self._calls:
            return
        with self.transaction():
            if not asked:
                # These began while their reply was streaming, and the reply was never kept.
                asked = [call.block for call in self._calls.values()]
                if self.awaits_server:
                    self.add_note("[The reply was cut off.]")
                self._append("reply", asked)
            results = []
            for block in asked:
                call = self._calls.get(block["id"])
                if call and call.result:
                    results.append(call.result)
                else:
                    result = (lost(block["id"]) or UNKNOWN) if call else NEVER_STARTED
                    results.append(self._result_block(block, result))
            self._append("results", results)
            self.db.query("DELETE FROM open_calls WHERE conversation = ?", self.id)
            if any(image_references(self.entries[-1:])):
                self._limit_images()
        self._calls.clear()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """If the store fails, memory goes back too."""
        entries, length, marks = self.entries, len(self.entries), self.marks
        try:
            with self.db.transaction():
                yield
        except BaseException:
            self.entries, self.marks, self._view = entries[:length], marks, None
            raise

    @property
    def _next_position(self) -> int:
        return self.marks.start + len(self.entries)

    def _add_text(self, kind: Kind, text: str) -> None:
        if text.strip():
            if self.awaits_server:
                self.hide()  # The view leaves out a server call that user text has overtaken.
            self._append(kind, [text_block(text)])

    def _append(self, kind: Kind, content: list[Json]) -> None:
        entry, stored = Entry(self._next_position, kind, content), to_json(content)
        images = sum(1 for _ in image_references([entry]))
        guess = round(len(stored) / CHARACTERS_PER_TOKEN) + images * TOKENS_PER_IMAGE
        with self.transaction():
            self.save(tokens=self.marks.tokens + guess)
            self.db.insert(
                "messages", conversation=self.id, position=entry.position, kind=kind, content=stored
            )
        self.entries.append(entry)
        self.call_ids.update(_call_ids(entry))
        if self._view:
            self._view.append(entry)

    def _masked(self, block: Json) -> Json:
        return {k: v if k in IDENTIFIERS else self._secrets.clean(v) for k, v in block.items()}

    def _result_block(self, call: Json, result: Result) -> Json:
        text = self._secrets.clean(result.text)
        if not text.strip():
            text = "Failed, with no message." if result.is_error else "Done."
        block: Json = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": [text_block(text)],
        }
        if result.is_error:
            block["is_error"] = True
        if call.get("toolset_name"):
            block["toolset_name"] = call["toolset_name"]
        return block

    def _save_image(self, picture: Picture) -> Json:
        id = self.db.insert("images", conversation=self.id, data=picture.data)
        return {
            "type": "image",
            "id": id,
            "media_type": picture.media_type,
            "size": len(picture.data),
        }

    def _image_data(self, id: int) -> bytes:
        return bytes(self.db.value("SELECT data FROM images WHERE id = ?", id))

    def _limit_images(self) -> None:
        shown = sorted(
            (image["id"], image["size"])
            for image in image_references(self.entries)
            if image["id"] >= self.marks.images_from
        )

        def share() -> float:
            return max(len(shown) / MOST_IMAGES, sum(size for _, size in shown) / MOST_IMAGE_BYTES)

        if share() > 1:
            while share() > 0.5 and len(shown) > 1:
                del shown[0]
            self.hide(images_from=shown[0][0])

    def _rows(self, table: str) -> list[Any]:
        return self.db.query(f"SELECT * FROM {table} WHERE conversation = ? ORDER BY id", self.id)
