"""A Reply as a message, and as a timed series of events."""

import json
import math
from typing import NamedTuple

from .cache import count_tokens
from .replies import Gate, new_id

DELTAS_PER_BLOCK = 8


class Pause(NamedTuple):
    seconds: float


class Fault(NamedTuple):
    kind: str


def build_message(reply, request, history):
    blocks = [block for block in reply.blocks if not isinstance(block, Gate)]
    content = [block.build(request, history) for block in blocks]
    has_call = any(block["type"] == "tool_use" for block in content)
    request.usage["output_tokens"] = count_tokens(json.dumps(content)) if content else 0
    if served := [block["name"] for block in content if block["type"] == "server_tool_use"]:
        request.usage["server_tool_use"] = {
            f"{name}_requests": served.count(name) for name in ("web_search", "web_fetch")
        }
    return {
        "type": "message",
        "id": new_id("msg"),
        "role": "assistant",
        "model": request.body.get("model"),
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if has_call else "end_turn"),
        "stop_sequence": None,
        "stop_details": reply.stop_details,
        "usage": _as_compaction(request.usage) if request.body.get("compaction") else request.usage,
    }


def _as_compaction(usage):
    """A compaction's tokens are reported as an iteration, and left out of the totals."""
    totals = {name: 0 for name in usage if name.endswith("_tokens")}
    return totals | {"iterations": [{"type": "compaction", **usage}]}


def steps(reply, message):
    """Yield events (dicts), Pauses and Gates. Nothing after a Fault is to be sent."""
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence", "stop_details")}
    usage = message["usage"] | {"output_tokens": 1, "server_tool_use": None}
    opening = message | dict.fromkeys(ending) | {"content": [], "usage": usage}
    yield {"type": "message_start", "message": opening}
    truncated = message["stop_reason"] in ("max_tokens", "model_context_window_exceeded")
    index = 0
    for block in reply.blocks:
        if isinstance(block, Gate):
            yield block
            continue
        is_cut = truncated and index == len(message["content"]) - 1
        start, deltas = _split(message["content"][index], block.chunk, is_cut)
        faulty = reply.fault and index == reply.fault_after
        if faulty and not reply.fault_inside:
            break
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas[: max(len(deltas) // 2, 1)] if faulty else deltas:
            event = {"type": "content_block_delta", "index": index, "delta": delta}
            pause = Pause(block.seconds / len(deltas))
            yield from (event, pause) if start["type"] == "text" else (pause, event)
        if faulty:
            break
        yield {"type": "content_block_stop", "index": index}
        index += 1
    if reply.fault:
        yield Fault(reply.fault)
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _split(block, chunk, is_cut):
    """The block as it starts, and the deltas that complete it."""

    def deltas(kind, field, whole):
        size = chunk or math.ceil(len(whole) / DELTAS_PER_BLOCK) or 1
        return [{"type": kind, field: whole[at : at + size]} for at in range(0, len(whole), size)]

    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": c} for c in block.get("citations", [])]
            return {"type": "text", "text": ""}, cited + deltas("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            words = deltas("thinking_delta", "thinking", block["thinking"])
            return block | {"thinking": "", "signature": ""}, [*words, signature]
        case "tool_use" | "server_tool_use":
            whole = json.dumps(block["input"]) if block["input"] else ""
            sent = whole[: len(whole) * 2 // 3] if is_cut else whole
            first = {"type": "input_json_delta", "partial_json": ""}
            return block | {"input": {}}, [first, *deltas("input_json_delta", "partial_json", sent)]
    return block, []
