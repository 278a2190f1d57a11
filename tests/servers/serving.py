"""Transports for the test servers. This works on both mcp 1.x and 2.x."""

import argparse
import contextlib


def argument_parser(description, name):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--name", default=name)
    parser.add_argument("--transport", choices=["stdio", "http", "sse"], default="stdio")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--token", help="answer 401 without this bearer token")
    parser.add_argument("--cert", help="serve HTTPS with this certificate")
    parser.add_argument("--key", help="the certificate's key")
    return parser


async def serve(servers, options):
    """`servers` maps a path prefix to a low-level server, found at PREFIX/mcp or PREFIX/sse."""
    if options.transport == "stdio":
        from mcp.server.stdio import stdio_server

        async with stdio_server() as streams:
            await _run(servers[""], streams)
        return
    async with contextlib.AsyncExitStack() as stack:
        routes = {}
        for prefix, server in servers.items():
            if options.transport == "sse":
                routes |= _sse_routes(prefix, server)
            else:
                routes |= await _http_routes(prefix, server, stack)
        await _listen(routes, options)


async def _run(server, streams):
    await server.run(*streams, server.create_initialization_options())


def _sse_routes(prefix, server):
    from mcp.server.sse import SseServerTransport

    transport = SseServerTransport(f"{prefix}/messages/")

    async def connect(scope, receive, send):
        async with transport.connect_sse(scope, receive, send) as streams:
            await _run(server, streams)

    return {f"{prefix}/sse": connect, f"{prefix}/messages": transport.handle_post_message}


async def _http_routes(prefix, server, stack):
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    manager = StreamableHTTPSessionManager(server)
    await stack.enter_async_context(manager.run())
    return {f"{prefix}/mcp": manager.handle_request}


async def _listen(routes, options):
    import uvicorn
    from starlette.datastructures import Headers
    from starlette.responses import JSONResponse

    async def app(scope, receive, send):
        handler = routes.get(scope["path"].rstrip("/"), JSONResponse({"error": "not found"}, 404))
        if options.token and Headers(scope=scope).get("authorization") != f"Bearer {options.token}":
            handler = JSONResponse({"error": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
        await handler(scope, receive, send)

    config = uvicorn.Config(
        app,
        host="127.0.0.1",
        port=options.port,
        lifespan="off",
        log_level="warning",
        timeout_graceful_shutdown=1,
        ssl_certfile=options.cert,
        ssl_keyfile=options.key,
    )
    await uvicorn.Server(config).serve()
