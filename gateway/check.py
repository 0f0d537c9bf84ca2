"""`roadie check`: tries what `roadie serve` depends on, changes nothing, and says what to fix."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click
import trio

from adapters.demo import DEMO_PROVIDER
from adapters.errors import ProviderError
from adapters.providers import Provider
from adapters.upstream import Upstream, open_upstream
from finalizer.errors import SetupError
from finalizer.ledger.inspection import describe
from finalizer.prices import Prices
from gateway.logs import open_log
from gateway.setup import Setup

_PROBE_S = 10
_NO_LISTING = (404, 405, 501)
_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    subject: str
    text: str


def run(config_path: Path | None, *, offline: bool) -> bool:
    """Prints each finding. True if none is an error."""
    passed = True
    with open_log():
        for level, subject, text in _findings(config_path, offline):
            click.echo(f"{click.style(level.ljust(8), fg=_COLOURS[level])}{subject}: {text}")
            passed &= level != "error"
    return passed


def _findings(config_path: Path | None, offline: bool) -> Iterator[Finding]:
    try:
        setup = Setup.read(config_path)
    except SetupError as error:
        yield Finding("error", "configuration", str(error))
        return
    yield Finding("ok", "configuration", str(setup.path or "no file, so the defaults apply"))
    try:
        yield Finding("ok", "database", describe(setup.config))
    except SetupError as error:
        yield Finding("error", "database", str(error))
    providers = [provider for name, provider in setup.router.providers.items() if name != DEMO_PROVIDER]
    if not providers:
        yield Finding("warning", "providers", "none found. Set a provider's key variable, or add [providers.NAME].")
    if not offline:
        yield from trio.run(_probe_all, providers)
    yield from _routes(setup)


async def _probe_all(providers: list[Provider]) -> list[Finding]:
    found: dict[str, Finding] = {}

    async def probe(provider: Provider) -> None:
        subject = f"provider {provider.name}"
        found[provider.name] = Finding("error", subject, f"no answer within {_PROBE_S} s. {_advice(None)}")
        with trio.move_on_after(_PROBE_S):
            try:
                found[provider.name] = await _probe(upstream, provider, subject)
            except ProviderError as error:
                status = f"HTTP {error.status}: " if error.status else ""
                text = f"{status}{provider.redact(error.message).rstrip('.')}. {_advice(error)}"
                found[provider.name] = Finding("error", subject, text)

    async with open_upstream() as upstream, trio.open_nursery() as nursery:
        for provider in providers:
            nursery.start_soon(probe, provider)
    return [found[provider.name] for provider in providers]


async def _probe(upstream: Upstream, provider: Provider, subject: str) -> Finding:
    if (call := provider.probe()) is None:
        return Finding("warning", subject, "not tried, since it has no free call that tests credentials")
    await provider.sign(call)
    reply = await upstream.send(call)
    try:
        if reply.status == 200:
            return Finding("ok", subject, "answers, and accepts the credentials")
        if reply.status in _NO_LISTING:
            text = f"lists no models (HTTP {reply.status}), so the credentials are untested. Check base_url."
            return Finding("warning", subject, text)
        raise provider.refusal(reply.status, reply.headers, await reply.read_error())
    finally:
        await reply.close()


def _advice(error: ProviderError | None) -> str:
    if error is not None and error.status is not None and error.fault == "transient":
        return "Try again later."
    if error is None or error.fault == "transient" or 300 <= (error.status or 0) < 400:
        return "Check base_url, the network and any proxy."
    return "Check this provider's key or cloud credentials, and the account's permissions and credit."


def _routes(setup: Setup) -> Iterator[Finding]:
    prices, now = Prices(setup.config.prices), time.time()
    for name, targets in setup.router.routes.items():
        unpriced = [
            target.name
            for target in targets
            if not any(prices.of(target, one, now) for one in setup.router.providers[target.provider].operations)
        ]
        for model in unpriced:
            text = f'{model} has no price: its receipts show no cost, and budgets refuse it. Add [prices."{model}"].'
            yield Finding("warning", f"route {name}", text)
        if not unpriced:
            yield Finding("ok", f"route {name}", "every target has a price")
