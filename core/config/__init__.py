"""config.toml as typed settings."""

from core.config.loader import ConfigFile, find_config, logins_dir
from core.config.reader import ConfigError, closest
from core.config.settings import (
    Config,
    Embeddings,
    Listen,
    Server,
    Speak,
    Vision,
    display_size,
    expand,
    legal_name,
    resolved,
)

__all__ = [
    "Config",
    "ConfigError",
    "ConfigFile",
    "Embeddings",
    "Listen",
    "Server",
    "Speak",
    "Vision",
    "closest",
    "display_size",
    "expand",
    "find_config",
    "legal_name",
    "logins_dir",
    "resolved",
]
