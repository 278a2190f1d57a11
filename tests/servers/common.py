"""What the modern and the legacy test server share."""

import json

from mcp.server.lowlevel import NotificationOptions, Server

QUESTION = "How should it be deployed?"
FORM = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "What to call it"},
        "copies": {"type": "integer", "description": "How many to run", "default": 3},
        "confirm": {"type": "boolean", "description": "Go ahead"},
        "colour": {"type": "string", "enum": ["red", "green", "blue"]},
    },
    "required": ["name"],
}


class ChangingServer(Server):
    """Tells legacy clients that its tool list may change."""

    def create_initialization_options(self):
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


def schema(*required, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(required)}


DELEGATE_SCHEMA = schema("task", task="string", session="string", thinking="boolean")


def describe_answer(answer):
    return json.dumps({"action": answer.action, "answers": answer.content})


def describe_call(name, arguments):
    return json.dumps({"tool": name, "arguments": arguments})
