"""The configuration file: every package's settings, put together."""

import logging
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from adapters.demo import DEMO_HOST, DEMO_PROVIDER
from adapters.providers import Provider, ProviderSettings, load_providers
from finalizer.errors import SetupError
from finalizer.prices import price_key
from finalizer.settings import FinalizerSettings
from gateway import systemd
from gateway.routing import Router
from gateway.settings import RouteSettings, ServerSettings, StreamSettings, TelemetrySettings

T = TypeVar("T")

DEFAULT_PATH = Path("roadie.toml")
_DEMO = ProviderSettings(protocol="openai-chat", base_url=f"http://{DEMO_HOST}/v1", vendor="llamacpp")

log = logging.getLogger("roadie")


class Config(FinalizerSettings, kw_only=True):
    providers: dict[str, ProviderSettings] = {}  # noqa: RUF012
    routes: dict[str, RouteSettings] = {}  # noqa: RUF012
    streams: StreamSettings = StreamSettings()
    server: ServerSettings = ServerSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    cors_origins: list[str] = []  # noqa: RUF012


def load_config(path: Path | None) -> Config:
    """Without a path, `roadie.toml` in the working directory is read if there is one."""
    config, database = _read(path), systemd.variables().get("ROADIE_DATABASE_URL", "").strip()
    return msgspec.structs.replace(config, database=database) if database else config


def _read(path: Path | None) -> Config:
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    try:
        return _convert(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: {error}") from None


def _convert(document: dict[str, Any]) -> Config:
    # msgspec's errors write the key of a table as `[...]`, so each named table is converted alone to learn its name.
    for section, tables in document.items():
        for name, table in tables.items() if isinstance(tables, dict) else ():
            try:
                msgspec.convert({section: {name: table}}, Config)
            except msgspec.ValidationError as error:
                if "[...]" in str(error):
                    raise ValueError(_plain(error).replace("[...]", f".{name}", 1)) from None
    try:
        config = msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise ValueError(_plain(error)) from None
    for name in config.plans:
        if name != "default" and name.strip().lower() == "default":
            raise ValueError(f"plans.{name}: the plan for users who name none is `default`, in lower case")
    routes = {name: RouteSettings(targets=[*map(_tidy, route.targets)]) for name, route in config.routes.items()}
    return msgspec.structs.replace(
        config,
        routes=_tidied("routes", routes),
        plans=_tidied("plans", config.plans),
        prices=_tidied("prices", config.prices, same=price_key),
        cors_origins=[_origin(origin) for origin in config.cors_origins],
    )


def _tidy(name: str) -> str:
    return "/".join(part.strip() for part in name.split("/", 1))


def _tidied(section: str, tables: dict[str, T], same: Callable[[str], str] = _tidy) -> dict[str, T]:
    """Without stray spaces in their names. Of two tables with the `same` name, one would go unused."""
    seen: dict[str, str] = {}
    for name in tables:
        if (first := seen.setdefault(same(name), name)) != name:
            raise ValueError(f"{section}: `{first}` and `{name}` are the same name. Keep one.")
    return {_tidy(name): table for name, table in tables.items()}


def _plain(error: msgspec.ValidationError) -> str:
    return str(error).replace("`$.", "`").replace("Object contains unknown field", "Unknown entry")


def _origin(written: str) -> str:
    origin = written.strip().lower().removesuffix("/")
    scheme, _, host = origin.partition("://")
    if origin != "*" and not (scheme and host and "/" not in host and "*" not in host):
        raise ValueError(f"cors_origins: `{written}` is not an origin such as https://app.example.com")
    return origin


def build_router(config: Config) -> Router:
    """Reads the providers' keys from the environment and the credentials."""
    try:
        providers: dict[str, Provider] = load_providers({DEMO_PROVIDER: _DEMO} | config.providers, systemd.variables())
    except ValueError as error:
        raise SetupError(str(error)) from None
    router = Router(providers, config.routes)
    for name in config.prices:
        provider, _, model = name.partition("/")
        if not (provider and model):
            raise SetupError(f"prices.{name}: write `provider/model`. A route has the prices of its targets.")
        if "*" in name:
            raise SetupError(f"prices.{name}: a price is for one model, and takes no pattern.")
        if provider.lower() not in map(str.lower, providers):
            log.warning("prices.%s is not used: there is no provider `%s`", name, provider)
    return router
