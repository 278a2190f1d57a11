"""The registry of the tools that act on this machine. One line wires in a module."""

import functools
import importlib

from core.toolspec import Tool

MODULES = (
    "shell",
    "editor",
    "memory",
    "computer",
    "web",
    "browser",
    "documents",
    "kernel",
    "interactive",
    "config_edit",
    "sql",
    "trash",
    "model_servers",
    "voice",
)


@functools.cache
def local_tools() -> tuple[Tool, ...]:
    modules = (importlib.import_module(f"core.local.{name}") for name in MODULES)
    return tuple(tool for module in modules for tool in module.TOOLS)
