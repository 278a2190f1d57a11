"""The text editor tool."""

from functools import partial
from typing import Annotated, Literal

from core.local import editing
from core.local.threads import in_thread
from core.toolspec import Call, Result, tool


@tool(builtin_type="text_editor_20250728")
async def str_replace_based_edit_tool(
    call: Call,
    command: Literal["view", "create", "str_replace", "insert"],
    path: Annotated[str, "The file, or for view also a folder."],
    view_range: editing.ViewRange = None,
    file_text: editing.FileText = None,
    old_str: editing.OldStr = None,
    new_str: editing.NewStr = None,
    insert_line: editing.InsertLine = None,
    insert_text: editing.InsertText = None,
) -> str | Result:
    """View a text file with line numbers, an image or a folder; create or overwrite a file;
    replace one piece of text; or insert lines.
    """
    request = editing.Request(
        command, view_range, file_text, old_str, new_str, insert_line, insert_text
    )
    target = call.path(path)
    return await in_thread(call, partial(request.carry_out, target, str(target), call.host.secrets))


TOOLS = [str_replace_based_edit_tool]
