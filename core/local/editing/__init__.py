"""The file commands that the editor and the memory tool share."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from core.local.editing import splice, viewing
from core.local.files import open_regular, write_atomically
from core.local.threads import Checkpoint
from core.secrets import Secrets
from core.toolspec import Result, ToolError

LARGEST_EDITED = 200_000_000  # Bytes.
CONTEXT_LINES = 3
SNIPPET_LIMIT = 3000  # Characters.

ViewRange = Annotated[list[int] | None, "view: [first, last] lines, from 1; last -1 is the end."]
FileText = Annotated[str | None, "create: the whole content."]
OldStr = Annotated[str | None, "str_replace: text that occurs exactly once."]
NewStr = Annotated[str | None, "str_replace: what takes its place."]
InsertLine = Annotated[int | None, "insert: the line to insert after; 0 is the top."]
InsertText = Annotated[str | None, "insert: the lines to add."]

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    command: str
    view_range: list[int] | None
    file_text: str | None
    old_str: str | None
    new_str: str | None
    insert_line: int | None
    insert_text: str | None

    def required(self, parameter: str, value: T | None) -> T:
        if value is None:
            raise ToolError(f"{self.command} needs {parameter}. Nothing was changed.")
        return value

    def encoded(self, parameter: str, value: str | None) -> bytes:
        try:
            return self.required(parameter, value).encode()
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{parameter} holds {error.object[error.start]!a}, half of a character, which "
                "cannot be written. Nothing was changed."
            ) from None

    def carry_out(
        self, path: Path, name: str, secrets: Secrets, checkpoint: Checkpoint
    ) -> str | Result:
        """`name` is what the model calls `path`. Blocks."""
        if self.command == "view":
            return viewing.view(path, name, self.view_range, secrets, checkpoint)
        if self.command == "create":
            content = self.encoded("file_text", self.file_text)
            verb = "Overwrote" if path.exists() else "Created"
            checkpoint()
            write_atomically(path, content)
            return f"{verb} {name} ({len(content):,} bytes)."
        edit = self._edit(_read_text_file(path, name))
        checkpoint()
        write_atomically(path, edit.content)
        first, last = max(1, edit.first_line - CONTEXT_LINES), edit.last_line + CONTEXT_LINES
        file = io.BytesIO(edit.content)
        lines = viewing.numbered(file, first, last, secrets, lambda: None, SNIPPET_LIMIT)
        return f"Edited {name}. It now reads:\n{lines}"

    def _edit(self, content: bytes) -> splice.Edit:
        if self.command == "insert":
            line = self.required("insert_line", self.insert_line)
            # Earlier versions of Anthropic's tool passed the text as new_str.
            text = self.new_str if self.insert_text is None else self.insert_text
            return splice.insert(content, line, self.encoded("insert_text", text))
        if self.new_str is None and (self.file_text or self.insert_text):
            raise ToolError("str_replace takes the new text as new_str. Nothing was changed.")
        old, new = (
            self.encoded("old_str", self.old_str),
            self.encoded("new_str", self.new_str or ""),
        )
        return splice.replace(content, old, new)


def _read_text_file(path: Path, name: str) -> bytes:
    with open_regular(path, name) as file:
        if path.stat().st_size > LARGEST_EDITED:
            raise ToolError(f"{name} is over {LARGEST_EDITED / 1e6:g} MB. Edit it with sed.")
        viewing.refuse_binary(file, name)
        return file.read()
