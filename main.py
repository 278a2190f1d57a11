"""ResearchMesh-Router: reads the arguments, then starts the REPL or a headless turn."""

import argparse
import os
import sys
from typing import NoReturn

from core import VERSION, startup


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="researchmesh-router",
        description="A terminal agent for Claude that hands whole tasks to agents on other "
        "machines. It runs whatever this account can run, with no approval.",
    )
    add = parser.add_argument
    add("-p", dest="prompt", metavar="TEXT", help="run one turn or command; - reads standard input")
    add("--json", action="store_true", help="with -p: print one event a line")
    saved = parser.add_mutually_exclusive_group()
    saved.add_argument(
        "--continue",
        dest="resume",
        action="store_const",
        const="",
        help="go on with the latest conversation",
    )
    saved.add_argument("--resume", metavar="ID", help="go on with a saved conversation")
    add("--config", metavar="FILE", help="the config.toml to use")
    add(
        "--doctor", action="store_true", help="check the key, the config, each tool and each worker"
    )
    add("--version", action="version", version=f"%(prog)s {VERSION}")
    return parser


def main() -> NoReturn:
    try:
        startup.leave(_run(parser()))
    except KeyboardInterrupt:
        startup.leave(130)


def _run(arguments: argparse.ArgumentParser) -> int:
    options = arguments.parse_args()
    if options.json and options.prompt is None:
        arguments.error("--json goes with -p")
    # Each front end is imported only when chosen, because the wait for the prompt is all imports.
    from core.config import ConfigError, find_config

    if options.doctor:
        from core.terminal.doctor import run_doctor

        return run_doctor(options.config)
    try:
        config_file = find_config(options.config)
    except ConfigError as error:
        arguments.exit(2, f"researchmesh-router: {error}\n")
    text = options.prompt
    if text is None and sys.stdin.isatty() and sys.stdout.isatty() and os.getenv("TERM") != "dumb":
        with startup.importing():
            from core.cli import run_repl
        return run_repl(config_file, options.resume)
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if text is not None and not text.strip():
        arguments.error("-p was given no text")
    with startup.importing():
        from core.terminal.headless import run_headless
    return run_headless(config_file, options.resume, text, options.json)


if __name__ == "__main__":
    main()
