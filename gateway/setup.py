"""All that a gateway reads at start-up and again on SIGHUP: the file, the environment and the credentials."""

import logging
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from finalizer.errors import SetupError
from gateway import systemd
from gateway.config import DEFAULT_PATH, Config, build_router, load_config
from gateway.routing import Router

METRICS_TOKEN = "ROADIE_METRICS_TOKEN"
_MIN_TOKEN_CHARACTERS = 16
_FIXED = ("database", "ledger")

log = logging.getLogger("roadie")


@dataclass(frozen=True)
class Setup:
    path: Path | None
    config: Config
    router: Router
    metrics_token: str

    @classmethod
    def read(cls, path: Path | None) -> "Setup":
        config, token = load_config(path), systemd.variables().get(METRICS_TOKEN, "").strip()
        if token and not (len(token) >= _MIN_TOKEN_CHARACTERS and token.isascii() and token.isprintable()):
            raise SetupError(f"{METRICS_TOKEN} must be one line of at least {_MIN_TOKEN_CHARACTERS} ASCII characters.")
        return cls(path or (DEFAULT_PATH if DEFAULT_PATH.exists() else None), config, build_router(config), token)

    def reread(self) -> "Setup | None":
        """`None`, with the cause in the log, if what is there now cannot be used."""
        try:
            new = self.read(self.path)
        except SetupError as error:
            log.error("kept the old configuration: %s", error)
            return None
        kept = {name: getattr(self.config, name) for name in _FIXED}
        for name, old in kept.items():
            if getattr(new.config, name) != old:
                log.warning("the change to `%s` needs a restart", name)
        return Setup(new.path, replace(new.config, **kept), new.router, new.metrics_token)
