"""The rules for messages, checked one message at a time."""

import copy
import json

from .cache import Prefix, canonical, check_breakpoints, count_tokens
from .errors import invalid, require, require_only
from .images import check_image
from .models import find_model
from .parameters import (
    COMPACTION_BETA,
    INLINE_TOOLS_BETA,
    OUTPUT_CONFIG_BETA,
    check_effort,
    check_tool,
    require_beta,
)
from .request import blocks_of, tool_name
from .signatures import binding_of, digest, sign_summary, sign_thinking

SERVER_RESULTS = {"web_search_tool_result", "web_fetch_tool_result", "tool_search_tool_result"}
BLOCK_TYPES = {
    "user": {"text", "image", "document", "search_result", "tool_result"},
    "tool_result": {"text", "image", "document", "search_result", "tool_reference"},
    "system": {"text", "tool_addition", "tool_removal"},
    "assistant": {"text", "thinking", "redacted_thinking", "tool_use", "server_tool_use"}
    | {"compaction", *SERVER_RESULTS},
}
BLOCK_FIELDS = {
    "text": {"type", "text", "citations", "cache_control"},
    "image": {"type", "source", "cache_control"},
    "thinking": {"type", "thinking", "signature"},
    "tool_use": {"type", "id", "name", "input", "caller", "toolset_name", "cache_control"},
    "tool_result": {"type", "tool_use_id", "content", "is_error", "toolset_name", "cache_control"},
}
MANY_IMAGES, MANY_IMAGES_EDGE = 20, 2000


class History:
    """What the API knows after reading some messages.

    `after` returns a shallow copy, so every field is replaced and never changed in place.
    """

    def __init__(self, request):
        body = request.body
        self.model = find_model(body["model"])
        self.betas = request.betas
        self.tools = {tool_name(tool): tool for tool in request.tools}
        behaviour = (body.get("thinking") or {}).get("block_binding") or {}
        self.drops_unbound_thinking = behaviour.get("prefix_mismatch_behavior") == "drop_block"
        self.prefix = Prefix(body["model"])
        self.binding = ""  # A digest of all that a thinking block is bound to.
        self.turn_bindings = ()  # Its value before each block of the last message.
        self.length = 0
        self.role = None
        self.call_ids = ()  # Of the last message.
        self.open_calls = {}
        self.open_server_calls = {}
        self.image_count = self.longest_edge = 0
        for tool in request.tools:
            if not tool.get("defer_loading"):
                self._absorb("tools", tool)
        for block in blocks_of(body.get("system") or None):
            self._absorb("system", block)
        settings = [body.get(name) for name in ("tool_choice", "thinking", "output_config")]
        key = digest(self.prefix.key, json.dumps(settings, sort_keys=True))
        self.prefix = self.prefix._replace(key=key)

    def after(self, message):
        history = copy.copy(self)
        history._read(message, f"messages.{self.length}")
        history.length += 1
        return history

    def check_end(self, request, paused, context_window):
        """Check the request as a whole and return its prefix."""
        self._require_calls_answered(f"messages.{self.length - 1}")
        if self.role == "assistant" and not request.body.get("compaction"):
            require(
                self.open_server_calls or not paused.isdisjoint(self.turn_bindings),
                "This model does not support assistant message prefill. "
                "The conversation must end with a user message.",
            )
        for name in self.open_server_calls.values():
            require(name in self.tools, f"`{name}` has an unfinished call but is not in `tools`")
        limit = self.model.max_images
        require(self.image_count <= limit, f"too many images: {self.image_count} > {limit}")
        require(
            self.image_count <= MANY_IMAGES or self.longest_edge <= MANY_IMAGES_EDGE,
            "At least one of the image dimensions exceed max allowed size for many-image "
            f"requests: {MANY_IMAGES_EDGE} pixels",
        )
        prefix = self.prefix.marked(request.body.get("cache_control"))
        check_breakpoints(prefix)
        window = context_window or self.model.context_window
        require(
            prefix.tokens <= window,
            f"prompt is too long: {prefix.tokens} tokens > {window} maximum",
        )
        return prefix

    def _read(self, message, where):
        role, blocks = message["role"], blocks_of(message["content"])
        require(role in ("user", "assistant", "system"), f"{where}.role: unexpected role {role!r}")
        require(
            self.role != "system" or role == "assistant",
            f"{where}: a system message must be last or followed by an assistant message",
        )
        if role == "system":
            self._check_system_message(message, where)
        else:
            require_only(message, ("role", "content"), f"{where}.")
            require(message["content"], f"{where}: all messages must have non-empty content")
        if role != "user":
            self._require_calls_answered(where)
        self.role, self.call_ids, self.turn_bindings = role, (), ()
        for index, block in enumerate(blocks):
            self.turn_bindings += (self.binding,)
            place = f"{where}.content.{index}"
            if role == "user" and block["type"] != "tool_result":
                self._require_calls_answered(where)
                self._require_server_calls_answered(where)
            self._absorb(role, block, self._check_block(block, role, place))

    def _absorb(self, role, block, tokens=None):
        """Add a block to the cached prefix and to the binding."""
        inner = block.get("content") if block.get("type") == "tool_result" else None
        inner = inner if isinstance(inner, list) else []
        text = canonical(block | {"content": [canonical(b) for b in inner]} if inner else block)
        fingerprint = digest(role, text)
        self.binding = digest(self.binding, fingerprint)
        self.prefix = self.prefix.extended(
            block.get("type"), fingerprint, tokens or count_tokens(text)
        )
        for part in (*inner, block):
            self.prefix = self.prefix.marked(part.get("cache_control"))

    def _check_block(self, block, parent, where):
        """Returns the block's tokens where its length as JSON does not give them."""
        kind = block["type"]
        require(kind in BLOCK_TYPES[parent], f"{where}: `{kind}` is not valid in {parent} content")
        require_only(block, BLOCK_FIELDS.get(kind, block), f"{where}.{kind}.")
        if kind in SERVER_RESULTS:
            return self._server_result(block, where)
        check = getattr(self, f"_on_{kind}", None)
        return check(block, where) if check else None

    def _on_text(self, block, where):
        require(block["text"], f"{where}: text content blocks must be non-empty")
        require(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace")

    def _on_image(self, block, where, is_screenshot=False):
        size, model = check_image(block["source"], where), self.model
        if is_screenshot:
            require(
                max(size) <= model.screenshot_edge and size.tokens <= model.screenshot_tokens,
                f"{where}: screenshot of {size.width}x{size.height} is too large for this model",
            )
        self.image_count += 1
        self.longest_edge = max(self.longest_edge, *size)
        return min(size.tokens, model.screenshot_tokens)

    def _on_thinking(self, block, where):
        binding = binding_of(block["signature"])
        require(
            block["signature"] == sign_thinking(block["thinking"], binding),
            f"{where}: Invalid `signature` in `thinking` block",
        )
        if binding and self.model.binds_thinking and not self.drops_unbound_thinking:
            require(
                binding in self.turn_bindings,
                f"{where}: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation.",
            )

    def _on_compaction(self, block, where):
        require_beta(self.betas, COMPACTION_BETA, where)
        require(self.model.compaction, f"{where}: this model does not support compaction")
        require(where == "messages.0.content.0", f"{where}: a `compaction` block must come first")
        require(
            block.get("signature") == sign_summary(block["content"]),
            f"{where}: Invalid `signature` in `compaction` block",
        )

    def _on_tool_use(self, block, where):
        require(isinstance(block["input"], dict), f"{where}.input: should be a valid dictionary")
        self.call_ids += (block["id"],)
        self.open_calls = self.open_calls | {block["id"]: block}

    def _on_tool_result(self, block, where):
        id = block["tool_use_id"]
        require(
            id in self.open_calls,
            f"{where}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. Each must "
            "have one corresponding `tool_use` block in the previous message.",
        )
        self.open_calls = dict(self.open_calls)
        call = self.open_calls.pop(id)
        toolset = call.get("toolset_name")
        require(
            block.get("toolset_name") == toolset,
            f"{where}.toolset_name: must match that of its `tool_use` block ({toolset})",
        )
        parts = blocks_of(block.get("content") or None)
        kinds = {part["type"] for part in parts}
        if block.get("is_error"):
            require(parts, f"{where}: content cannot be empty if `is_error` is true")
            require(kinds == {"text"}, f"{where}: all content must be text if `is_error` is true")
        if toolset:
            require(kinds <= {"text", "image"}, f"{where}: must hold only text or images")
        tokens = count_tokens(id)
        for index, part in enumerate(parts):
            place = f"{where}.content.{index}"
            if part["type"] == "image" and (toolset or call["name"]) == "computer":
                tokens += self._on_image(part, place, is_screenshot=True)
            else:
                cost = self._check_block(part, "tool_result", place)
                tokens += cost or count_tokens(canonical(part))
        return tokens

    def _on_server_tool_use(self, block, where):
        self.call_ids += (block["id"],)
        self.open_server_calls = self.open_server_calls | {block["id"]: block["name"]}

    def _server_result(self, block, where):
        id = block["tool_use_id"]
        require(id in self.open_server_calls, f"{where}: no `server_tool_use` block has id {id}")
        self.open_server_calls = {k: v for k, v in self.open_server_calls.items() if k != id}
        if block["type"] == "tool_search_tool_result":
            for reference in block["content"].get("tool_references", []):
                self._on_tool_reference(reference, where)

    def _on_tool_reference(self, block, where):
        self._load_tool(block["tool_name"], f"{where}: Tool reference")

    def _load_tool(self, name, what):
        require(name in self.tools, f"{what} '{name}' not found in available tools")
        if self.tools[name].get("defer_loading"):
            self._absorb("tools", self.tools[name])

    def _check_system_message(self, message, where):
        require(self.model.system_messages, f"{where}: this model does not support role 'system'")
        require(self.role == "user", f"{where}: a system message must follow a user message")
        if "output_config" in message:
            require_beta(self.betas, OUTPUT_CONFIG_BETA, f"{where}.output_config")
            check_effort(message["output_config"], self.model)
        else:
            require(message["content"], f"{where}: all messages must have non-empty content")

    def _on_tool_addition(self, block, where):
        require_beta(self.betas, INLINE_TOOLS_BETA, where)
        if block["tool"]["type"] == "tool_reference":
            self._load_tool(block["tool"]["name"], f"{where}: tool_reference_unresolved:")
            return
        tool = block["tool"]["definition"]
        check_tool(tool, self.betas, where)
        require(tool_name(tool) != "computer", f"{where}: computer tools cannot be defined inline")
        self.tools = self.tools | {tool["name"]: tool}

    def _on_tool_removal(self, block, where):
        require_beta(self.betas, INLINE_TOOLS_BETA, where)
        name = block["tool"]["name"]
        require(name in self.tools, f"{where}: tool_reference_unresolved: '{name}'")

    def _require_calls_answered(self, where):
        if self.open_calls:
            raise invalid(
                f"{where}: `tool_use` ids were found without `tool_result` blocks immediately "
                f"after: {', '.join(self.open_calls)}."
            )

    def _require_server_calls_answered(self, where):
        for id, name in self.open_server_calls.items():
            raise invalid(
                f"{where}: `{name}` tool use with id `{id}` was found without a corresponding "
                f"`{name}_tool_result` block"
            )
