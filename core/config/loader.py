"""Finds, parses and re-reads config.toml."""

from dataclasses import replace
from pathlib import Path

import tomli

from core import paths
from core.config.imports import imported_servers
from core.config.reader import ConfigError, read_table
from core.config.settings import Config, Server, expand, legal_name

CHECKOUT = Path(__file__).resolve().parents[2]


def find_config(given: str | None, program: str = paths.ROUTER) -> "ConfigFile":
    """The working directory is never searched, because a config starts programs."""
    if given:
        path = Path(given).expanduser().absolute()
        if not path.exists():
            raise ConfigError(f"{path}: no such file.")
        return ConfigFile(path)
    if (CHECKOUT / "config.toml").exists() and (CHECKOUT / "pyproject.toml").exists():
        return ConfigFile(CHECKOUT / "config.toml")
    return ConfigFile(paths.config_dir(program) / "config.toml")


def logins_dir() -> Path:
    """Where OAuth tokens are kept. The first login creates it."""
    return paths.state_dir(paths.ROUTER) / "logins"


class ConfigFile:
    """A config file that may be edited while the program runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sources = [path]
        self._stamp = self._current_stamp()
        self._error: ConfigError | None = None
        self.last_good = self._load() if path.exists() else Config()

    def current(self) -> Config:
        """The settings as the file has them now. Raises ConfigError while it is broken."""
        stamp = self._current_stamp()
        if stamp != self._stamp:
            self._stamp, self._error = stamp, None
            try:
                self.last_good = self._load()
            except ConfigError as error:
                self._error = error
        if self._error:
            raise self._error.with_traceback(None)
        return self.last_good

    def _current_stamp(self) -> list[tuple[int, int, int] | None]:
        stats = [source.stat() if source.exists() else None for source in self._sources]
        return [stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]

    def _load(self) -> Config:
        try:
            config = read_table(Config, tomli.loads(self.path.read_text("utf-8-sig")), "")
            imports = config.mcp.import_
            names = [imports] if isinstance(imports, str) else imports
            self._sources = [self.path, *(self.path.parent / expand(name) for name in names)]
            servers = _named(config.mcp.servers)
            for source in self._sources[1:]:
                # The first definition of a name wins, so config.toml can override an import.
                taken = {server.name for server in servers}
                servers += [s for s in imported_servers(source) if s.name not in taken]
        except OSError as error:
            raise ConfigError(f"{self.path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{self.path}: not UTF-8 text. Save it as UTF-8.") from None
        except (tomli.TOMLDecodeError, RecursionError) as error:
            raise ConfigError(f"{self.path}: not valid TOML: {error}.") from None
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}") from None
        return replace(config, mcp=replace(config.mcp, servers=_with_legal_names(servers)))


def _named(servers: tuple[Server, ...]) -> list[Server]:
    named: dict[str, Server] = {}
    for index, server in enumerate(servers):
        name = server.name or f"server_{index}"
        if name in named:
            raise ConfigError(
                f'mcp.servers[{index}].name: duplicate name "{name}". Give each worker its own.'
            )
        named[name] = replace(server, name=name)
    return list(named.values())


def _with_legal_names(servers: list[Server]) -> tuple[Server, ...]:
    renamed: dict[str, Server] = {}
    for server in servers:
        name = base = legal_name(server.name) or f"server_{len(renamed)}"
        suffix = 1
        while name in renamed:
            suffix += 1
            name = f"{base}_{suffix}"
        renamed[name] = replace(server, name=name)
    return tuple(renamed.values())
