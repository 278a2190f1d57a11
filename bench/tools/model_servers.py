"""text_embeddings and vision_query against a stand-in server that answers at once."""

import base64
import functools
import json
import random

from bench.measure import median_ms, row
from core.local.model_servers import text_embeddings, vision_query
from tests.support.model_server import ModelServer, completion


def embeddings_reply(count):
    vectors = [[random.gauss(0, 0.05) for _ in range(768)] for _ in range(count)]
    return json.dumps({"data": [{"embedding": vector} for vector in vectors]}).encode()


async def measure(call):
    with ModelServer() as server:
        call.host.config_file.path.write_text(server.config())
        server.routes["/embeddings"] = embeddings_reply(1)
        server.routes["/chat"] = completion("Noise.")
        cold = await median_ms(lambda: text_embeddings.run(call, {"text": "a"}), 1)
        row("text_embeddings, cold", cold, "ms")
        import httpx

        async with httpx.AsyncClient(base_url=server.url, trust_env=False) as client:
            await measure_embeddings(call, server, client)
            await measure_vision(call, client)


async def compare(label, ours, bare):
    bare_ms = await median_ms(bare)
    row(label, await median_ms(ours), "ms", f"httpx {bare_ms:,.1f} ms")


async def measure_embeddings(call, server, client):
    async def bare(texts):
        return (await client.post("/embeddings", json={"input": texts})).json()

    for count in (1, 1000):
        server.routes["/embeddings"] = embeddings_reply(count)
        texts = ["A sentence of ordinary length, to embed."] * count
        ours = functools.partial(text_embeddings.run, call, {"text": texts})
        await compare(f"text_embeddings, {count} x 768", ours, functools.partial(bare, texts))


async def measure_vision(call, client):
    from PIL import Image

    async def bare(path):
        uri = f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}"
        return (await client.post("/chat", json={"messages": [{"content": uri}]})).json()

    for size in ((640, 480), (4000, 3000)):
        path = call.cwd / "photo.jpg"
        Image.effect_noise(size, 20).convert("RGB").save(path)
        ours = functools.partial(vision_query.run, call, {"image": path.name, "prompt": "What?"})
        if size == (640, 480):
            row("vision_query, first call", await median_ms(ours, 1), "ms")
        label = f"vision_query, {size[0]}x{size[1]}, {path.stat().st_size / 1e6:.1f} MB"
        await compare(label, ours, functools.partial(bare, path))
