"""Reads an MCP tool result: its text, and a file for each part that is not text."""

import base64
import json
import mimetypes
from pathlib import Path

from core.toolspec import Json, new_output

# The ResearchMesh worker does not flag these as errors.
UNFLAGGED_FAILURES = ("[stopped: exceeded tool-iteration limit]", "[error running tools: ")
VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp", "image/tiff")


def read_result(result: Json, folder: Path) -> tuple[str, list[str], bool]:
    """The text, the paths of the images to show, and whether it is an error."""
    lines, images = [], []
    for part in result.get("content") or ():
        part = part.get("resource") or part
        kind = part.get("mimeType") or "application/octet-stream"
        if "text" in part:
            lines.append(f"[{part['uri']}]\n{part['text']}" if "uri" in part else part["text"])
        elif (encoded := part.get("data", part.get("blob"))) is not None:
            try:
                data = base64.b64decode(encoded)
                path = new_output(folder, mimetypes.guess_extension(kind) or ".bin")
                path.write_bytes(data)
            except (ValueError, OSError) as error:
                lines.append(f"[{kind} content could not be saved: {error}]")
                continue
            lines.append(f"[{kind}, {len(data):,} bytes, saved on the router's machine as {path}]")
            images += [str(path)] if kind in VIEWABLE else []
        else:
            about = (part.get(key) for key in ("name", "uri", "description"))
            lines.append(f"[Link: {' '.join(filter(None, about))}]")
    if not any(lines) and "structuredContent" in result:
        lines = [json.dumps(result["structuredContent"], ensure_ascii=False)]
    text = "\n".join(lines)
    return text, images, bool(result.get("isError")) or text.startswith(UNFLAGGED_FAILURES)
