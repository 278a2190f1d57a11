"""The tools that `toy.py --kit` adds: one for each thing that an MCP server can do to a client."""

import asyncio
import base64
import io
import os
import wave

import mcp_types as types
from common import FORM, QUESTION, describe_answer, schema
from mcp.server.subscriptions import ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

ESCAPES = "before\x1b[2J\x1b[1;1H\x1b]0;title\x07\x1b]52;c;aGk=\x07\x9b31m\r\x08[bold]after[/bold]"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>'


def text(words):
    return types.TextContent(text=words)


def result(*blocks, **fields):
    return types.CallToolResult(content=list(blocks), **fields)


def failure(words):
    return result(text(words), is_error=True)


async def wait_for_file(path):
    while not os.path.exists(path):
        await asyncio.sleep(0.005)


def _is_modern(context):
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _base64(data):
    return base64.b64encode(data).decode()


def _png():
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (32, 24), "red").save(file, "PNG")
    return types.ImageContent(data=_base64(file.getvalue()), mime_type="image/png")


def _wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    return types.AudioContent(data=_base64(file.getvalue()), mime_type="audio/wav")


def _resource(contents, name, **fields):
    return result(types.EmbeddedResource(resource=contents(uri=f"toy://files/{name}", **fields)))


CONTENT = {
    "empty_error": lambda: result(is_error=True),
    "png": lambda: result(_png()),
    "error_with_image": lambda: result(text("it broke"), _png(), is_error=True),
    "svg": lambda: result(types.ImageContent(data=_base64(SVG), mime_type="image/svg+xml")),
    "audio": lambda: result(_wav()),
    "blob": lambda: _resource(
        types.BlobResourceContents,
        "data.bin",
        blob=_base64(bytes(range(256))),
        mime_type="application/octet-stream",
    ),
    "text_resource": lambda: _resource(
        types.TextResourceContents, "notes.txt", text="the notes", mime_type="text/plain"
    ),
    "link": lambda: result(types.ResourceLink(uri="toy://files/report.pdf", name="report")),
    "structured_only": lambda: result(structured_content={"answer": 42}),
    # Only modern streamable HTTP can send this, and the SDK's client then fails to parse it.
    "surrogate": lambda: "before \ud800 after",
    "escapes": lambda: ESCAPES,
}


async def progress(toy, context, steps=3, path=None):
    """Report some steps, then wait for `path` to exist if it is given."""
    for step in range(1, steps + 1):
        await context.session.report_progress(step, steps, f"step {step} of {steps}")
    if path:
        await wait_for_file(path)
    return f"{toy.name} finished {steps} steps"


async def ask(toy, context):
    """Ask the user to fill in a form, and return the action and the answers."""
    if not _is_modern(context):
        return describe_answer(
            await context.session.elicit_form(QUESTION, FORM, context.request_id)
        )
    if answers := context.params.get("inputResponses"):
        return describe_answer(types.ElicitResult.model_validate(answers["form"]))
    form = types.ElicitRequestFormParams(message=QUESTION, requested_schema=FORM)
    return types.InputRequiredResult(input_requests={"form": types.ElicitRequest(params=form)})


async def content(toy, context, kind):
    """Return one kind of content."""
    return CONTENT[kind]()


async def big(toy, context, megabytes=2, delay=0):
    """Return one long line, from START to END."""
    # A reply that follows a notification is sent as an SSE event, however quick it is.
    await context.session.send_progress_notification(
        "big", 0, related_request_id=context.request_id
    )
    await asyncio.sleep(delay)
    return "START" + "x" * int(megabytes * 2**20) + "END"


async def add_tool(toy, context, name):
    """Add a tool that echoes its arguments, and announce the change."""
    toy.add_echo(name, schema(text="string"))
    await toy.bus.publish(ToolsListChanged())
    if not _is_modern(context):
        await context.session.send_tool_list_changed()
    return f"added {name}"


async def env(toy, context, name):
    """Return an environment variable's value, or "unset"."""
    return os.environ.get(name, "unset")


TOOLS = {
    progress: schema(steps="integer", path="string"),
    ask: schema(),
    content: schema("kind", kind="string"),
    big: schema(megabytes="number", delay="number"),
    add_tool: schema("name", name="string"),
    env: schema("name", name="string"),
}
