import asyncio
import base64
import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from core.local.model_servers import picture, text_embeddings, vision_query
from core.toolspec import ToolError
from tests.support.environment import ROOT
from tests.support.model_server import VISION_ANSWER, completion, model_server  # noqa: F401
from tests.support.waiting import free_port, until

KEY = "key-for-the-local-server"


@pytest.fixture
def configure(host):
    return host.config_file.path.write_text


@pytest.fixture
def server(model_server, configure):  # noqa: F811
    configure(model_server.config())
    return model_server


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


RED = encoded(Image.new("RGB", (8, 4), "red"))
RED_URI = f"data:image/png;base64,{base64.b64encode(RED).decode()}"


def saved_rows(result):
    path = Path(re.search(r"to (/\S+)", result.text)[1])
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def sent_image(server):
    uri = server.requests[-1].json["messages"][0]["content"][1]["image_url"]["url"]
    return base64.b64decode(uri.partition(",")[2])


def test_importing_the_tools_loads_none_of_their_libraries():
    code = "import sys, core.local.model_servers, core.local.voice; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())
    assert "core.local.voice" in loaded
    assert not loaded & {"httpx", "PIL", "numpy", "piper", "sounddevice", "markdown_it", "av"}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [(text_embeddings, {"text": "a"}), (vision_query, {"image": RED_URI, "prompt": "?"})],
)
async def test_the_lines_in_a_not_configured_answer_work_at_the_next_call(
    use, host, configure, server, tool, arguments
):
    configure("")
    answer = (await use(tool, **arguments)).text
    assert answer.startswith("not_configured") and answer == tool.check(host)
    configure(answer.partition("\n")[2].replace("http://127.0.0.1:8080", server.url))
    assert not (await use(tool, **arguments)).is_error
    assert tool.check(host).startswith(server.url)


async def test_vectors_go_to_a_file_and_the_model_gets_a_summary(use, server):
    result = await use(text_embeddings, text=["aa", "e 日本\n", "ae"])
    assert server.requests[0].json == {"input": ["aa", "e 日本\n", "ae"]}
    assert saved_rows(result)[1] == {"index": 1, "text": "e 日本\n", "embedding": [0, 1, 0, 0, 0]}
    assert "3 vectors of 5 dimensions" in result.text
    assert result.text.endswith("0 and 2: 0.707\n1 and 2: 0.707\n0 and 1: 0.000")


async def test_many_texts_are_ranked_against_the_first_in_a_few_lines(use, server):
    result = await use(text_embeddings, text=["a", *["e"] * 2000, "aa"])
    assert len(saved_rows(result)) == 2002
    assert "text 0:\n0 and 2001: 1.000" in result.text and len(result.text) < 1000


async def test_the_simple_format_posts_text_and_a_call_may_choose_the_model(use, server, configure):
    configure(f'[embeddings]\nurl = "{server.url}"\nrequest_format = "simple"\nmodel = "usual"')
    await use(text_embeddings, text="a")
    await use(text_embeddings, text=["a"], model="other")
    assert [request.json for request in server.requests] == [
        {"text": "a", "model": "usual"},
        {"text": ["a"], "model": "other"},
    ]


PAIR = [[0.1, -2], [1e-30, 0.30000000000000004]]


@pytest.mark.parametrize(
    ("reply", "vectors"),
    [
        ({"data": [{"index": 1, "embedding": PAIR[1]}, {"index": 0, "embedding": PAIR[0]}]}, PAIR),
        ({"data": [{"embedding": vector} for vector in PAIR]}, PAIR),
        ([{"index": i, "embedding": [vector]} for i, vector in enumerate(PAIR)], PAIR),
        ({"embeddings": PAIR}, PAIR),
        (PAIR, PAIR),
        ({"embedding": PAIR[0]}, PAIR[:1]),
        (PAIR[0], PAIR[:1]),
    ],
)
async def test_every_reply_shape_gives_the_exact_vectors_in_order(use, server, reply, vectors):
    server.routes["/embeddings"] = reply
    result = await use(text_embeddings, text=["a"] * len(vectors))
    assert [row["embedding"] for row in saved_rows(result)] == vectors


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ({"embedding": [1, 2]}, r"1 vector\(s\) for 2 text"),
        ([[1, 2], [1]], "different sizes"),
        ([[1, 2], [0, 0]], "all zeros"),
        ([[1, 2], [1, float("nan")]], "finite numbers"),
        ([[1, 2], [None, 1]], "finite numbers"),
        ([[1, 2], [True, "1"]], "finite numbers"),
        ([{"embedding": [[1], [2]]}] * 2, "one flat list"),
        ({"data": [{"index": 0, "embedding": [1]}] * 2}, "no vector with index 1"),
        ({"error": "model is loading"}, "no vectors.*model is loading"),
        (b"<html>Sign in</html>", "not JSON.*Sign in"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep nesting"),
    ],
)
async def test_a_wrong_reply_is_an_error_and_saves_nothing(use, call, server, reply, fault):
    server.routes["/embeddings"] = reply
    with pytest.raises(ToolError, match=fault):
        await use(text_embeddings, text=["a", "b"])
    assert not call.output_dir.exists()


@pytest.mark.parametrize(
    ("text", "fault"),
    [([], "not 0"), (["a", " "], "Text 1 is empty"), (["a"] * 2049, "2048"), ("\ud83c", "surrog")],
)
async def test_texts_that_cannot_be_embedded_are_not_sent(use, server, text, fault):
    with pytest.raises(ToolError, match=fault):
        await use(text_embeddings, text=text)
    assert not server.requests


@pytest.mark.parametrize(
    ("status", "headers", "fault"),
    [
        (500, {}, "HTTP 500: input is too large"),
        (401, {}, "api_key_env"),
        (404, {}, "whole address"),
        (307, {"Location": "/elsewhere"}, "moved to /elsewhere"),
        (200, {"Content-Length": 999}, "failed: peer closed"),
    ],
)
async def test_a_refusal_gives_the_cause_and_is_not_sent_again(use, server, status, headers, fault):
    server.routes["/embeddings"] = lambda h: h.answer(b"input is too large", status, **headers)
    with pytest.raises(ToolError, match=fault):
        await use(text_embeddings, text="a")
    assert len(server.requests) == 1


async def test_a_server_that_is_down_is_named_without_its_password(use, host, configure):
    address = f"127.0.0.1:{free_port()}/v1"
    configure(f'[embeddings]\nurl = "http://me:hunter2@{address}?key=hunter2"')
    with pytest.raises(ToolError, match=f"http://{address} failed: Connection refused"):
        await use(text_embeddings, text="a")
    with pytest.raises(ToolError, match=f"http://{address}: Connection refused"):
        text_embeddings.check(host)


@pytest.mark.parametrize("url", ["$UNSET_URL/v1", "127.0.0.1:8080", "http://127.0.0.1:$UNSET/v1"])
async def test_a_malformed_url_names_the_setting(use, configure, url):
    configure(f'[embeddings]\nurl = "{url}"')
    with pytest.raises(ToolError, match=r"\[embeddings\] url is"):
        await use(text_embeddings, text="a")


def drip(handler):
    handler.answer(b"", **{"Content-Length": 10**6})
    try:
        while True:
            handler.wfile.write(b" ")
            time.sleep(0.01)
    finally:
        handler.server.hung_up = True


async def test_the_timeout_covers_a_reply_that_never_ends(use, server, configure):
    configure(server.config("timeout = 0.2"))
    server.routes["/embeddings"] = drip
    with pytest.raises(ToolError, match=r"did not answer in 0\.2 s"):
        await use(text_embeddings, text="a")


async def test_cancelling_hangs_up_so_that_the_server_can_stop(use, server):
    server.routes["/chat"], server.hung_up = drip, False
    task = asyncio.create_task(use(vision_query, image=RED_URI, prompt="?"))
    await until(lambda: server.requests)
    task.cancel()
    await until(lambda: server.hung_up)
    assert task.cancelled()


async def test_the_key_goes_to_the_model_server_and_nowhere_else(use, server, configure):
    configure(server.config('api_key_env = "LOCAL_KEY"'))
    with pytest.raises(ToolError, match="LOCAL_KEY, which is not set"):
        await use(text_embeddings, text="a")
    os.environ["LOCAL_KEY"] = KEY + "\n"
    assert saved_rows(await use(text_embeddings, text=f"a {KEY}"))[0]["text"] == "a [secret]"
    server.routes["/red.png"] = RED
    server.routes["/chat"] = lambda h: h.answer(b"x" * 490 + KEY.encode(), 401)
    with pytest.raises(ToolError, match=r"x\[secret\]"):
        await use(vision_query, image=f"{server.url}/red.png", prompt="?")
    sent = [request.headers.get("Authorization") for request in server.requests]
    assert sent == [f"Bearer {KEY}", None, f"Bearer {KEY}"]


async def test_a_request_for_this_machine_bypasses_the_proxy(use, server):
    os.environ.update(http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="", NO_PROXY="")
    assert (await use(vision_query, image=RED_URI, prompt="?")).text == VISION_ANSWER


async def test_a_path_a_url_and_a_data_uri_all_send_the_same_bytes(use, server, tmp_path):
    (tmp_path / "my shot.jpg").write_bytes(RED)
    server.routes |= {"/red": RED, "/old": lambda h: h.answer(b"", 302, Location="/red")}
    for image in ("my shot.jpg", (tmp_path / "my shot.jpg").as_uri(), f"{server.url}/old", RED_URI):
        assert (await use(vision_query, image=image, prompt="What?")).text == VISION_ANSWER
        content = [
            {"type": "text", "text": "What?"},
            {"type": "image_url", "image_url": {"url": RED_URI}},
        ]
        assert server.requests[-1].json == {
            "messages": [{"role": "user", "content": content}],
            "max_tokens": 4000,
        }


def sideways_photo():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(Image.new("RGB", (8, 4), "white"), "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("data", "size", "colour"),
    [
        (sideways_photo(), (4, 8), (255, 255, 255)),
        (encoded(Image.new("RGBA", (8, 4))), (8, 4), (255, 255, 255)),
        (encoded(Image.new("RGB", (8, 4), "red"), "WEBP", lossless=True), (8, 4), (255, 0, 0)),
        (encoded(Image.new("I;16", (8, 4), 0x4000)), (8, 4), (64, 64, 64)),
    ],
    ids=["sideways", "transparent", "webp", "16-bit"],
)
async def test_the_server_sees_what_a_person_would(use, server, tmp_path, data, size, colour):
    (tmp_path / "image").write_bytes(data)
    await use(vision_query, image="image", prompt="?")
    sent = Image.open(io.BytesIO(sent_image(server)), formats=["PNG", "JPEG"])
    assert (sent.size, sent.getpixel((0, 0))) == (size, colour)


async def test_pages_that_were_not_sent_are_mentioned(use, server, tmp_path):
    page = Image.new("L", (4, 4))
    page.save(tmp_path / "scan.tiff", save_all=True, append_images=[page])
    assert "Only the first" in (await use(vision_query, image="scan.tiff", prompt="?")).text


async def test_what_is_not_a_whole_image_is_never_sent(use, server, tmp_path, recwarn):
    (tmp_path / "notes.png").write_text("private notes")
    for kind in ("png", "jpeg"):
        (tmp_path / f"cut.{kind}").write_bytes(
            encoded(Image.effect_noise((99, 99), 50), kind)[:-99]
        )
    (tmp_path / "wide.png").write_bytes(encoded(Image.new("1", (9999, 9999)), compress_level=1))
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(picture.MAX_BYTES + 1)
    server.routes["/huge"] = bytes(picture.MAX_BYTES + 1)
    for image, fault in {
        "notes.png": "not an image",
        "cut.png": "damaged",
        "cut.jpeg": "damaged",
        "wide.png": "80 million pixels",
        "pipe": "not a regular file",
        "huge.png": "over 50 MB",
        f"{server.url}/huge": "more than 50 MB",
        "data:image/png;base64,A": "not valid base64",
    }.items():
        with pytest.raises(ToolError, match=fault):
            await use(vision_query, image=image, prompt="?")
    assert [request.path for request in server.requests] == ["/huge"]
    assert not recwarn.list


async def test_an_answer_that_was_cut_off_says_so(use, server):
    server.routes["/chat"] = completion([{"type": "text", "text": "A red"}], "length")
    result = await use(vision_query, image=RED_URI, prompt="?", max_tokens=2, model="other")
    assert result.text == "A red\n[Cut off at max_tokens = 2.]"
    assert server.requests[0].json.items() >= {"max_tokens": 2, "model": "other"}.items()


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (completion(None, "length"), "higher max_tokens"),
        (completion(" "), "holds no answer"),
        ({"choices": []}, "not a chat completion"),
        (["text"], "not a chat completion"),
    ],
)
async def test_no_answer_is_an_error(use, server, reply, fault):
    server.routes["/chat"] = reply
    with pytest.raises(ToolError, match=fault):
        await use(vision_query, image=RED_URI, prompt="?")
