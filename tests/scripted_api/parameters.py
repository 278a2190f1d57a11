"""The rules for everything in a request but its messages."""

import re

from .errors import require, require_only
from .models import TOOLSET
from .request import blocks_of

COMPACTION_BETA = "compact-2026-09-04"
INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
OUTPUT_CONFIG_BETA = "mid-conversation-output-config-2026-07-01"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
UPDATES_BETA = "thinking-display-updates-2026-08-18"
COMPUTER_BETAS = {
    "computer_20251124": "computer-use-2025-11-24",
    "computer_20250124": "computer-use-2025-01-24",
}
EDIT_BETAS = {
    "compact_20260112": "compact-2026-01-12",
    "clear_tool_uses_20250919": "context-management-2025-06-27",
    "clear_thinking_20251015": "context-management-2025-06-27",
}
BETAS = {
    COMPACTION_BETA,
    INLINE_TOOLS_BETA,
    OUTPUT_CONFIG_BETA,
    BINDING_BETA,
    UPDATES_BETA,
    "interleaved-thinking-2025-05-14",
    *COMPUTER_BETAS.values(),
    *EDIT_BETAS.values(),
}
FIELDS = {
    *("model", "max_tokens", "messages", "system", "stream", "stop_sequences", "metadata"),
    *("tools", "tool_choice", "thinking", "output_config", "cache_control", "container"),
    *("compaction", "context_management", "service_tier", "inference_geo"),
}
THINKING_FIELDS = {
    "adaptive": {"type", "display", "block_binding"},
    "enabled": {"type", "display", "block_binding", "budget_tokens"},
}

_WEB = {"max_uses", "allowed_domains", "blocked_domains"}
_SEARCH = ("web_search", _WEB | {"user_location"})
_FETCH = ("web_fetch", _WEB | {"max_content_tokens", "citations", "use_cache"})
_DISPLAY = {"display_width_px", "display_height_px", "display_number"}
BUILT_IN_TOOLS = {  # By type: the name and the options.
    "bash_20250124": ("bash", set()),
    "text_editor_20250728": ("str_replace_based_edit_tool", {"max_characters"}),
    "memory_20250818": ("memory", set()),
    "web_search_20250305": _SEARCH,
    "web_search_20260209": _SEARCH,
    "web_search_20260318": _SEARCH,
    "web_fetch_20250910": _FETCH,
    "web_fetch_20260209": _FETCH,
    "web_fetch_20260318": _FETCH,
    "tool_search_tool_bm25_20251119": ("tool_search_tool_bm25", set()),
    "tool_search_tool_regex_20251119": ("tool_search_tool_regex", set()),
    "computer_20250124": ("computer", _DISPLAY),
    "computer_20251124": ("computer", _DISPLAY | {"enable_zoom"}),
    TOOLSET: (None, {"configs"}),
}
TOOL_FIELDS = {"type", "name", "cache_control", "defer_loading", "allowed_callers", "strict"}
CUSTOM_FIELDS = {"description", "input_schema", "input_examples", "eager_input_streaming"}
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def check_parameters(request, model, rejected_tool_types):
    body = request.body
    for beta in request.betas:
        require(beta in BETAS, f"Unexpected value(s) `{beta}` for the `anthropic-beta` header.")
    require_only(body, FIELDS, "")
    require(body["messages"], "messages: at least one message is required")
    require(body["max_tokens"] or not body.get("stream"), "max_tokens: cannot be 0 when streaming")
    require(
        0 <= body["max_tokens"] <= model.max_tokens,
        f"max_tokens: {body['max_tokens']} > {model.max_tokens}, which is the maximum allowed "
        f"number of output tokens for {body['model']}",
    )
    for block in blocks_of(body.get("system") or None):
        require(block["text"].strip(), "system: text content blocks must be non-empty")
    _check_thinking(request, model)
    _check_tools(request, model, rejected_tool_types)
    _check_tool_choice(request, model)
    _check_context_management(request, model)


def require_beta(betas, beta, feature):
    require(beta in betas, f"{feature}: requires the `{beta}` beta")


def check_effort(config, model):
    effort = (config or {}).get("effort")
    require(
        effort is None or effort in model.efforts,
        f"output_config.effort: This model does not support effort level '{effort}'.",
    )
    return effort


def _check_thinking(request, model):
    effort = check_effort(request.body.get("output_config"), model)
    if not (thinking := request.body.get("thinking")):
        return
    kind = thinking["type"]
    require(kind in model.thinking, f'"thinking.type.{kind}" is not supported for this model.')
    require_only(thinking, THINKING_FIELDS.get(kind, {"type"}), f"thinking.{kind}.")
    if kind in ("disabled", "between_tools") and model.must_think_at_high_effort:
        require(
            effort not in ("xhigh", "max"),
            f'"thinking.type.{kind}" is not supported at effort {effort}.',
        )
    if kind == "enabled":
        require(
            1024 <= thinking.get("budget_tokens", 0) < request.body["max_tokens"],
            "thinking.enabled.budget_tokens: must be at least 1024 and less than max_tokens",
        )
    display = thinking.get("display")
    require(display in (None, "summarized", "omitted", "updates"), "thinking.display: not valid")
    if display == "updates":
        require_beta(request.betas, UPDATES_BETA, "thinking.display")
    if "block_binding" in thinking:
        require_beta(request.betas, BINDING_BETA, "thinking.block_binding")


def _check_tools(request, model, rejected_tool_types):
    refused = [
        tool["type"]
        for tool in request.tools
        if tool.get("type") in rejected_tool_types or not _model_supports(tool, model)
    ]
    require(
        not refused, f"'{request.body['model']}' does not support tool types: {', '.join(refused)}."
    )
    for index, tool in enumerate(request.tools):
        check_tool(tool, request.betas, f"tools.{index}")
    names = request.tool_names
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    require(
        not names or not all(tool.get("defer_loading") for tool in request.tools),
        "At least one tool must have defer_loading=false. All tools cannot be deferred.",
    )


def _model_supports(tool, model):
    kind = tool.get("type")
    if kind not in BUILT_IN_TOOLS:
        return True
    if kind.startswith("computer_"):
        return kind in model.computer
    runs_in_code_execution = kind.startswith("web_") and kind[-8:] >= "20260209"
    if runs_in_code_execution and tool.get("allowed_callers") != ["direct"]:
        return model.code_execution
    return True


def check_tool(tool, betas, where):
    require(
        not (tool.get("defer_loading") and tool.get("cache_control")),
        f"{where}: a tool with defer_loading cannot have cache_control",
    )
    kind = tool.get("type") or "custom"
    if kind == "custom":
        _check_custom_tool(tool, f"{where}.custom")
        return
    require(
        kind in BUILT_IN_TOOLS and (kind not in COMPUTER_BETAS or COMPUTER_BETAS[kind] in betas),
        f"{where}: Input tag '{kind}' found using 'type' does not match any of the expected tags",
    )
    name, options = BUILT_IN_TOOLS[kind]
    require_only(tool, TOOL_FIELDS | options, f"{where}.{kind}.")
    require(tool.get("name") == name, f"{where}.{kind}.name: Input should be {name!r}")
    require(
        not (tool.get("allowed_domains") and tool.get("blocked_domains")),
        f"{where}: allowed_domains and blocked_domains cannot be used together",
    )
    if kind in COMPUTER_BETAS:
        for side in ("display_width_px", "display_height_px"):
            require(side in tool, f"{where}.{kind}.{side}: Field required")


def _check_custom_tool(tool, where):
    require_only(tool, TOOL_FIELDS | CUSTOM_FIELDS, f"{where}.")
    require(
        TOOL_NAME.fullmatch(tool["name"]),
        f"{where}.name: String should match pattern '^{TOOL_NAME.pattern}$'",
    )
    schema = tool["input_schema"]
    require(schema.get("type") == "object", f"{where}.input_schema.type: Input should be 'object'")
    require(
        not schema.keys() & {"oneOf", "allOf", "anyOf"},
        f"{where}.input_schema: does not support oneOf, allOf, or anyOf at the top level",
    )
    require(
        all(map(PROPERTY_KEY.fullmatch, schema.get("properties") or {})),
        f"{where}.input_schema.properties: Property keys should match pattern "
        f"'^{PROPERTY_KEY.pattern}$'",
    )


def _check_tool_choice(request, model):
    choice = request.body.get("tool_choice") or {"type": "auto"}
    if choice["type"] not in ("any", "tool"):
        return
    thinking = request.body.get("thinking") or {}
    require(
        model.forced_choice and thinking.get("type") != "enabled",
        "tool_choice: forcing tool use is not supported with this model and thinking type",
    )
    if choice["type"] == "tool":
        require(choice["name"] in request.tool_names, f"Tool '{choice['name']}' not found in tools")


def _check_context_management(request, model):
    management = request.body.get("context_management")
    for edit in (management or {}).get("edits", []):
        require_beta(request.betas, EDIT_BETAS[edit["type"]], "context_management")
        if edit["type"].startswith("compact"):
            require(model.compaction, "context_management: this model does not support compaction")
            trigger = edit.get("trigger")
            require(not trigger or trigger["value"] >= 50_000, "trigger: must be at least 50000")
    if compaction := request.body.get("compaction"):
        require_beta(request.betas, COMPACTION_BETA, "compaction")
        require(model.compaction, "compaction: this model does not support compaction")
        require(compaction["type"] == "summarize", "compaction.type: Input should be 'summarize'")
        require(not management, "compaction: cannot be combined with context_management")
