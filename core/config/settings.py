"""Every setting, with its type and default. A field's name is its key in config.toml."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from core.config.reader import ConfigError

VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\})")
SECRET_NAME = re.compile(
    r"(?i)token|key|secret|passw|auth(?!or(?!ization))|credential|cookie|(^|_)(pat|pass)$"
)
PLACE_NAME = re.compile(r"(?i)[_-](path|file|dir|url|uri|sock|mode|type|method)$")
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
SHORTEST_SECRET = 8  # Masking a value such as "false" would corrupt ordinary results.


def expand(text: str) -> str:
    """Expand `~`, `$VAR` and `${VAR:-default}`. A variable that is not set stays as written."""

    def value(match: re.Match[str]) -> str:
        name, default = match[1] or match[2], match[3]
        if default is not None:
            return os.environ.get(name) or default
        return os.environ.get(name, match[0])

    return VARIABLE.sub(value, os.path.expanduser(text))


def resolved(text: str) -> str:
    """`expand`, for text that is of no use with a variable missing."""
    for match in VARIABLE.finditer(text):
        name = match[1] or match[2]
        if match[3] is None and not os.environ.get(name):
            raise ConfigError(f"${name} is not set. Export it and start again")
    return expand(text)


def legal_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def display_size() -> tuple[int, int]:
    """The screen size that the model sees."""
    setting = os.environ.get("CLAUDE_DISPLAY_SIZE") or "1280x800"
    match = re.fullmatch(r"\s*([1-9]\d{2,3})\s*[xX]\s*([1-9]\d{2,3})\s*", setting)
    if not match or max(map(int, match.groups())) > 2000:
        raise ConfigError(
            f"CLAUDE_DISPLAY_SIZE is {setting!r}; use WIDTHxHEIGHT with each side from 100 to "
            "2000, such as 1280x800."
        )
    return int(match[1]), int(match[2])


def _check_variable_name(key: str, value: str | None) -> None:
    if value is not None and not re.fullmatch(r"[A-Za-z_]\w*", value):
        raise ConfigError(
            f"{key} takes the name of an environment variable, such as "
            f'{key} = "MY_TOKEN", with no $ and never the secret itself.'
        )


@dataclass(frozen=True)
class Claude:
    model: str = "claude-sonnet-5-5"
    builtin_tools: bool = True


@dataclass(frozen=True)
class Router:
    max_parallel: int = 8
    timeout_seconds: float = 900
    max_steps: int = 75
    auto_compact: bool = True


@dataclass(frozen=True)
class OAuthClient:
    """For an authorization server that takes only clients registered by hand."""

    issuer: str
    client_id: str
    client_secret_env: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] = ()
    grant: Literal["browser", "client_credentials"] = "browser"

    def __post_init__(self) -> None:
        _check_variable_name("client_secret_env", self.client_secret_env)
        if self.grant == "client_credentials" and not self.client_secret_env:
            raise ConfigError('this grant needs client_secret_env = "MY_SECRET".')


@dataclass(frozen=True)
class Server:
    name: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    enabled: bool = True
    timeout_seconds: float | None = None
    url: str | None = None
    token_env: str | None = None
    transport: Literal["sse", "http"] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    oauth: OAuthClient | None = None
    command: tuple[str, ...] | None = None
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    ssh: str | tuple[str, ...] | None = None
    remote_command: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        companions = {
            "url": ("token_env", "transport", "headers", "oauth"),
            "command": ("env", "cwd"),
            "ssh": ("remote_command",),
        }
        chosen = [way for way in companions if getattr(self, way)]
        if len(chosen) != 1:
            found = " and ".join(chosen) or "none"
            raise ConfigError(f"give exactly one of url, command and ssh; found {found}.")
        for way, keys in companions.items():
            for key in keys:
                if way not in chosen and getattr(self, key):
                    raise ConfigError(f"{key} goes with {way}, not with {chosen[0]}. Remove it.")
        _check_variable_name("token_env", self.token_env)
        if self.url and not re.match(r"(?i)https?://[^/]|\$", self.url):
            raise ConfigError("url must start with http:// or https:// and a host.")
        if self.ssh and not re.fullmatch(r"[^-\s]\S*", self.ssh_arguments[-1]):
            raise ConfigError(
                "ssh must be a destination, or a list that ends in one, such as "
                '["-p", "2222", "me@gpu-box.example"].'
            )

    @property
    def ssh_arguments(self) -> tuple[str, ...]:
        return (self.ssh,) if isinstance(self.ssh, str) else self.ssh or ()

    @property
    def sends_own_token(self) -> bool:
        return bool(self.token_env) or "authorization" in map(str.lower, self.headers)

    @property
    def secret_values(self) -> list[str]:
        """Other clients' files hold tokens as they are, where ours name a variable."""
        found = URL_PASSWORD.findall(expand(" ".join([self.url or "", *(self.command or ())])))
        for name, written in [*self.headers.items(), *self.env.items()]:
            value = re.sub(r"(?i)^(bearer|basic|token) +", "", expand(written))
            found += URL_PASSWORD.findall(value)
            if SECRET_NAME.search(name) and not PLACE_NAME.search(name):
                found.append(value)
        return [v for v in found if len(v) >= SHORTEST_SECRET and not VARIABLE.fullmatch(v)]

    @property
    def uses_sse(self) -> bool:
        if self.transport:
            return self.transport == "sse"
        return urlsplit(expand(self.url or "")).path.rstrip("/").endswith("/sse")


@dataclass(frozen=True)
class Mcp:
    enabled: bool = True
    servers: tuple[Server, ...] = ()
    import_: str | tuple[str, ...] = ()


@dataclass(frozen=True)
class Embeddings:
    url: str
    model: str | None = None
    request_format: Literal["openai", "simple"] = "openai"
    api_key_env: str | None = None
    timeout: float = 30

    def __post_init__(self) -> None:
        _check_variable_name("api_key_env", self.api_key_env)


@dataclass(frozen=True)
class Vision:
    url: str
    model: str | None = None
    max_tokens: int = 4000
    timeout: float = 180
    api_key_env: str | None = None

    def __post_init__(self) -> None:
        _check_variable_name("api_key_env", self.api_key_env)


@dataclass(frozen=True)
class Speak:
    enabled: bool = True
    voice_model: str = ""
    sink: str | None = None
    timeout: float = 30

    def __post_init__(self) -> None:
        if self.enabled and not self.voice_model:
            raise ConfigError('voice_model is required. Add: voice_model = "~/voices/NAME.onnx"')


@dataclass(frozen=True)
class Listen:
    enabled: bool = True
    device: str = ""
    model_size: str = "base"
    default_duration_seconds: float = 8
    max_duration_seconds: float = 30

    def __post_init__(self) -> None:
        if self.enabled and not self.device:
            raise ConfigError('device is required. Add the line: device = "default"')


@dataclass(frozen=True)
class Config:
    claude: Claude = field(default_factory=Claude)
    router: Router = field(default_factory=Router)
    mcp: Mcp = field(default_factory=Mcp)
    embeddings: Embeddings | None = None
    vision: Vision | None = None
    speak: Speak | None = None
    listen: Listen | None = None

    @property
    def model(self) -> str:
        return os.environ.get("CLAUDE_MODEL") or self.claude.model

    @property
    def workers(self) -> list[Server]:
        return [server for server in self.mcp.servers if server.enabled and self.mcp.enabled]

    @property
    def secret_values(self) -> list[str]:
        return [value for server in self.mcp.servers for value in server.secret_values]

    @property
    def secret_variables(self) -> list[str]:
        names = [server.token_env for server in self.mcp.servers]
        names += [section.api_key_env for section in (self.embeddings, self.vision) if section]
        for server in self.mcp.servers:
            names.append(server.oauth.client_secret_env if server.oauth else None)
            for value in server.headers.values():
                names += [match[1] or match[2] for match in VARIABLE.finditer(value)]
        return [name for name in names if name]
