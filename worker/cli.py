"""The worker's command line. `--attach` must start quickly, so the SDKs load only to serve."""

import argparse
import ipaddress
import os
from typing import NoReturn

from core import VERSION, paths, startup
from worker import background


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="researchmesh-worker",
        description="Claude with 22 local tools, behind one MCP tool: delegate. "
        "It runs whatever this account can run, with no approval.",
    )
    add = parser.add_argument
    transports = ("stdio", "streamable-http", "socket")
    add("--transport", choices=transports, default="stdio", help="socket is what --attach joins")
    add("--host", default="127.0.0.1", help="address to listen on (%(default)s)")
    add("--port", type=int, default=8765, help="(%(default)s)")
    add("--path", default="/mcp", help="(%(default)s)")
    add(
        "--token-env",
        default="RESEARCHMESH_MCP_TOKEN",
        metavar="VAR",
        help="holds the bearer token (%(default)s)",
    )
    add("--ssl-certfile", metavar="FILE")
    add("--ssl-keyfile", metavar="FILE")
    add("--allow-plaintext", action="store_true", help="serve off loopback without TLS")
    add(
        "--allowed-host",
        action="append",
        default=[],
        metavar="NAME",
        help="another name that clients reach it by",
    )
    add("--config", metavar="FILE")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--attach", action="store_true", help="join or start the background worker, over stdio"
    )
    modes.add_argument("--stop", action="store_true", help="stop the background worker")
    add("--version", action="version", version=f"%(prog)s {VERSION}")
    return parser


def main() -> NoReturn:
    arguments = parser()
    options = arguments.parse_args()
    if options.transport == "streamable-http" and (fault := _unsafe(options)):
        arguments.error(fault)
    try:
        if options.attach:
            background.attach(options.config)
        elif options.stop:
            print(background.stop())
        else:
            _serve(options, arguments)
    except OSError as error:
        arguments.exit(1, f"researchmesh-worker: {error}\n")
    except KeyboardInterrupt:
        startup.leave(130)
    startup.leave(0)


def _serve(options: argparse.Namespace, arguments: argparse.ArgumentParser) -> None:
    import asyncio

    from core.config import ConfigError, find_config
    from core.store.database import StoreError

    try:
        config_file = find_config(options.config, paths.WORKER)
        paths.state_dir(paths.WORKER).chmod(0o700)  # Someone else may have made the folder.
        # Listening first lets a client connect, and wait, while the SDKs load.
        listener = background.listen() if options.transport == "socket" else None
        with startup.importing():
            from worker.serving import serve
        # Not asyncio.run, whose clean-up would wait for clients that are still connected.
        asyncio.new_event_loop().run_until_complete(serve(options, config_file, listener))
    except (ConfigError, StoreError) as error:
        arguments.exit(
            2 if isinstance(error, ConfigError) else 1, f"researchmesh-worker: {error}\n"
        )


def _unsafe(options: argparse.Namespace) -> str | None:
    if not os.environ.get(options.token_env, "").strip():
        return f"HTTP needs a token, on loopback too: export {options.token_env}=$(openssl rand -hex 32)"
    if options.ssl_keyfile and not options.ssl_certfile:
        return "--ssl-keyfile needs --ssl-certfile"
    for file in filter(None, (options.ssl_certfile, options.ssl_keyfile)):
        if not os.access(file, os.R_OK):
            return f"cannot read {file}"
    if not 0 <= options.port <= 65_535:
        return "--port must be from 0 to 65535"
    if not (_is_loopback(options.host) or options.ssl_certfile or options.allow_plaintext):
        return (
            f"on {options.host} the token would cross the network in clear. Give --ssl-certfile "
            "and --ssl-keyfile, or --allow-plaintext if the network itself is encrypted"
        )
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
