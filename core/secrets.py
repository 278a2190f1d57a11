"""Keeps keys and tokens out of child processes, results, logs and the store."""

import os
from collections.abc import Iterable
from typing import Any

from core.config import Config

MASK = "[secret]"
ALWAYS_SECRET = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "RESEARCHMESH_MCP_TOKEN")
# Masking a very short value everywhere would corrupt ordinary results. Real API keys are long;
# a short one is a placeholder for a local server, such as "ollama".
SHORTEST_MASKED = 5
SHORTEST_KEY = 8


class Secrets:
    """The variables that children must not inherit, and the values that must not be shown."""

    def __init__(self, config: Config | None = None) -> None:
        self._variables: set[str] = set()
        self.values: tuple[str, ...] = ()
        self.add_variables(ALWAYS_SECRET)
        if config:
            self.add_config(config)

    def add_config(self, config: Config) -> None:
        self.add_variables(config.secret_variables)
        for value in config.secret_values:
            self.add_value(value)

    def add_variables(self, variables: Iterable[str]) -> None:
        for name in variables:
            self._variables.add(name)
            value = os.environ.get(name, "")
            if len(value) >= SHORTEST_KEY or not name.endswith(("API_KEY", "AUTH_TOKEN")):
                self.add_value(value)

    def add_value(self, value: str) -> None:
        value = value.strip()
        if len(value) >= SHORTEST_MASKED and value not in self.values:
            # Longest first, so that a secret holding another is masked whole.
            self.values = tuple(sorted([*self.values, value], key=len, reverse=True))

    def mask(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, MASK)
        return text

    def clean(self, data: Any) -> Any:
        """JSON-like `data` with secrets masked and lone surrogates written as escapes."""
        if isinstance(data, str):
            return self.mask(data.encode(errors="backslashreplace").decode())
        if isinstance(data, dict):
            return {self.clean(key): self.clean(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.clean(item) for item in data]
        return data

    def child_environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in self._variables}
