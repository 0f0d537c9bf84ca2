"""From a model's name to the targets that may answer, and the order in which to try them."""

import random
from collections.abc import Mapping

import trio

from adapters.errors import ProviderError
from adapters.providers import Provider
from adapters.request import Operation
from adapters.target import Target
from finalizer.errors import ApiError, SetupError
from gateway.formats.decoding import invalid
from gateway.settings import RouteSettings

_FAILURES_TO_DEMOTE = 3
_DEMOTED_S = 30.0
_BACKOFF_S = 0.25
MAX_RETRY_WAIT_S = 10.0


class Router:
    def __init__(self, providers: Mapping[str, Provider], routes: Mapping[str, RouteSettings]) -> None:
        self.providers = providers
        self.routes: dict[str, tuple[Target, ...]] = {}
        for name, route in routes.items():
            try:
                self.routes[name] = tuple(dict.fromkeys(self.target(target.strip()) for target in route.targets))
            except ApiError as error:
                raise SetupError(f"routes.{name}.targets: {error.message}") from None
        self._failures = {target: 0 for targets in self.routes.values() for target in targets}
        self._demoted_until: dict[Target, float] = {}

    def target(self, name: str) -> Target:
        provider, slash, model = name.partition("/")
        if not slash or not model:
            routes = f" or a route ({', '.join(self.routes)})" if self.routes else ""
            raise _unknown(f"Unknown model or route `{name}`. Write `provider/model`{routes}.")
        if not name.isprintable():
            raise invalid("model holds a control character.", "model")
        if provider not in self.providers:
            raise _unknown(f"Unknown provider `{provider}`. The configured providers are {', '.join(self.providers)}.")
        return self.providers[provider].target(model)

    def resolve(self, name: str, operation: Operation) -> tuple[Target, ...]:
        targets = self.routes.get(name) or (self.target(name),)
        if operation != "embeddings":
            return targets
        # Vectors from two models cannot be compared, so only another host of the same model may stand in.
        model = targets[0].model.rpartition("/")[2]
        return tuple(target for target in targets if target.model.rpartition("/")[2] == model)

    def in_order(self, targets: tuple[Target, ...]) -> list[Target]:
        return sorted(targets, key=self._is_demoted) if self._demoted_until and len(targets) > 1 else list(targets)

    def _is_demoted(self, target: Target) -> bool:
        """When a demotion runs out, one request tries the target in its usual place."""
        until = self._demoted_until.get(target)
        if until is not None and until <= trio.current_time():
            self._demoted_until[target] = trio.current_time() + _DEMOTED_S
            return False
        return until is not None

    def note_success(self, target: Target) -> None:
        if self._failures.get(target):
            self._failures[target] = 0
            self._demoted_until.pop(target, None)

    def note_failure(self, target: Target) -> None:
        if target in self._failures:
            self._failures[target] += 1
            if self._failures[target] >= _FAILURES_TO_DEMOTE:
                self._demoted_until[target] = trio.current_time() + _DEMOTED_S


def _unknown(message: str) -> ApiError:
    error = invalid(message, "model", "model_not_found")
    error.status = 404
    return error


class Plan:
    """One request's way through its targets: each once, without waiting, and only then the retries."""

    __slots__ = ("_retries", "_retries_left", "_retry_at", "untried")

    def __init__(self, targets: list[Target], retries: int) -> None:
        self.untried = targets
        self._retries, self._retries_left = retries, retries
        self._retry_at: dict[Target, float] = {}

    def note_failure(self, target: Target, error: ProviderError) -> None:
        if error.fault == "transient" and (error.retry_after_s or 0) <= MAX_RETRY_WAIT_S:
            backoff_s = min(_BACKOFF_S * 2 ** (self._retries - self._retries_left), MAX_RETRY_WAIT_S)
            self._retry_at[target] = (
                trio.current_time() + (error.retry_after_s or 0) + backoff_s * random.uniform(0.5, 1)
            )

    async def next(self, deadline: float) -> Target | None:
        if self.untried:
            return self.untried.pop(0)
        if not self._retry_at or not self._retries_left:
            return None
        target = min(self._retry_at, key=self._retry_at.__getitem__)
        if (retry_at := self._retry_at.pop(target)) >= deadline:
            return None
        self._retries_left -= 1
        await trio.sleep_until(retry_at)
        return target
