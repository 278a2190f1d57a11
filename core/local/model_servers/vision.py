"""vision_query: a question about an image, for the user's own vision model."""

from typing import Annotated

from pydantic import Field

from core.config import Vision
from core.local.model_servers.client import ModelServer, check_server
from core.local.model_servers.picture import load_picture
from core.local.optional import optional_check, optional_tool, section
from core.toolspec import Call, ToolError, tool


@tool(check=optional_check(lambda host: check_server(host, "vision")))
@optional_tool
async def vision_query(
    call: Call,
    image: Annotated[str, "A file path, an http(s) URL or a data URI."],
    prompt: Annotated[str, "What to ask about the image.", Field(min_length=1)],
    model: Annotated[str | None, "Overrides the configured model."] = None,
    max_tokens: Annotated[int | None, Field(gt=0)] = None,
) -> str:
    """Ask the user's own vision model about an image, which goes to that server only. If this
    fails, get the user's consent before looking at the image any other way."""
    settings: Vision = section(call.host, "vision")
    server = ModelServer(call.host, "vision", settings)
    picture = await load_picture(call, image, settings.timeout)
    content = [
        {"type": "text", "text": prompt},
        {"type": "image_url", "image_url": {"url": picture.data_uri}},
    ]
    max_tokens = max_tokens or settings.max_tokens
    body = await server.ask(
        {
            "model": model or settings.model,
            "messages": [{"role": "user", "content": content}],
            "max_tokens": max_tokens,
        }
    )
    answer = _answer(server, body, max_tokens)
    if picture.has_more_frames:
        answer += "\n[The image has several frames or pages. Only the first was sent.]"
    return answer


def _answer(server: ModelServer, body: bytes, max_tokens: int) -> str:
    try:
        choice = server.parse(body)["choices"][0]
        content = choice["message"].get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        answer: str = content.strip()
    except (LookupError, TypeError, AttributeError):
        raise server.unexpected("is not a chat completion", body) from None
    if choice.get("finish_reason") == "length":
        if not answer:
            raise ToolError(
                f"The model used all {max_tokens} tokens before it began to answer, as reasoning "
                "models can. Try again with a higher max_tokens."
            )
        return f"{answer}\n[Cut off at max_tokens = {max_tokens}.]"
    if not answer:
        raise server.unexpected("holds no answer", body)
    return answer
