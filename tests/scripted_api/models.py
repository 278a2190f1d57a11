"""What each model accepts."""

from dataclasses import dataclass, replace

from .errors import HttpError

TOOLSET = "computer_toolset_20260801"
EFFORTS = ("low", "medium", "high", "xhigh", "max")
THINKING_TYPES = ("adaptive", "enabled", "disabled", "between_tools")


@dataclass(frozen=True)
class Model:
    thinking: tuple = ("adaptive",)
    must_think_at_high_effort: bool = True
    shows_thinking_by_default: bool = False
    binds_thinking: bool = True
    efforts: tuple = EFFORTS
    forced_choice: bool = False
    computer: tuple = (TOOLSET,)
    screenshot_edge: int = 2576
    screenshot_tokens: int = 4784
    system_messages: bool = True
    code_execution: bool = True
    compaction: bool = True
    min_cached_tokens: int = 512
    context_window: int = 1_000_000
    max_tokens: int = 128_000
    max_images: int = 600


_OPUS_5 = Model(
    thinking=("adaptive", "disabled"),
    binds_thinking=False,
    forced_choice=True,
    computer=(TOOLSET, "computer_20251124"),
)
_OPUS_4_8 = replace(_OPUS_5, must_think_at_high_effort=False, min_cached_tokens=1024)
_SONNET_5 = replace(_OPUS_4_8, system_messages=False)
_SONNET_4_6 = replace(
    _SONNET_5,
    thinking=("adaptive", "enabled", "disabled"),
    shows_thinking_by_default=True,
    efforts=("low", "medium", "high", "max"),
    computer=("computer_20251124",),
    screenshot_edge=1568,
    screenshot_tokens=1568,
)
MODELS = {
    "claude-sonnet-5-6": Model(thinking=("adaptive", "between_tools")),
    "claude-opus-5-6": Model(),
    "claude-fable-5-2": Model(),
    "claude-haiku-5-5": Model(thinking=("adaptive", "disabled")),
    "claude-sonnet-5-5": Model(thinking=("adaptive", "between_tools")),
    "claude-opus-5-5": Model(),
    "claude-opus-5": _OPUS_5,
    "claude-sonnet-5": _SONNET_5,
    "claude-opus-4-8": _OPUS_4_8,
    "claude-sonnet-4-6": _SONNET_4_6,
    "claude-haiku-4-5": replace(
        _SONNET_4_6,
        thinking=("enabled", "disabled"),
        efforts=(),
        computer=("computer_20250124",),
        code_execution=False,
        compaction=False,
        min_cached_tokens=4096,
        context_window=200_000,
        max_tokens=64_000,
        max_images=100,
    ),
}
ALIASES = {"claude-haiku-4-5-20251001": "claude-haiku-4-5"}


def find_model(name):
    if model := MODELS.get(ALIASES.get(name, name)):
        return model
    raise HttpError(404, "not_found_error", f"model: {name}")


def describe_model(name, context_window=None):
    """The model's entry in the Models API."""
    model = find_model(name)

    def support(supported, **parts):
        return {"supported": bool(supported), **parts}

    return {
        "type": "model",
        "id": name,
        "display_name": name.replace("-", " ", 2).replace("-", ".").title(),
        "line": name.split("-")[1],
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "retires_at": None,
        "max_input_tokens": context_window or model.context_window,
        "max_tokens": model.max_tokens,
        "capabilities": {
            **dict.fromkeys(
                ("batch", "citations", "image_input", "pdf_input", "structured_outputs"),
                support(True),
            ),
            "async_tools": support(False),
            "code_execution": support(model.code_execution),
            "compaction": support(model.compaction, summarize=support(model.compaction)),
            "context_management": support(
                True,
                clear_thinking_20251015=support(True),
                clear_tool_uses_20250919=support(True),
                compact_20260112=support(model.compaction),
            ),
            "effort": support(model.efforts, **{e: support(e in model.efforts) for e in EFFORTS}),
            "server_tools": support(True, web_search=support(True), code_execution=support(True)),
            "thinking": support(
                True, types={kind: support(kind in model.thinking) for kind in THINKING_TYPES}
            ),
        },
    }
