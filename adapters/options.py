"""`provider_options`: each protocol allows a table of them, and a value reaches only the field that its row names."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from adapters.errors import UnsupportedError
from adapters.request import EVERY_PROVIDER, Permission

NOTHING: frozenset[Permission] = frozenset()
PRICED: frozenset[Permission] = frozenset({"priced_options"})
STORED: frozenset[Permission] = frozenset({"stored_objects"})


class Option(Struct, frozen=True):
    shape: Any
    path: str | None = None
    """Where it goes in the body, with dots, if not under its own name."""
    needs: frozenset[Permission] | Callable[[Any], frozenset[Permission]] = NOTHING
    convert: Callable[[Any], Any] | None = None
    """Gives the protocol's value, or `None` to send nothing. Raises `ValueError` with the reason if there is none."""


Allowlist = Mapping[str, Option]

# These ask for what happens anyway, so every protocol honours them by sending nothing.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "store": (False,),
    "parallel_tool_calls": (True,),
    "service_tier": ("auto", "default", "standard", "standard_only"),
    "speed": ("standard",),
    "verbosity": ("medium",),
    "server_tools": ([],),
}
# These leave the answer as it is, so a protocol without them can still serve the request.
_HINTS = {
    "anthropic_beta",
    "cache_control",
    "context_management",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "user",
}
_PRICED_SUFFIX = re.compile(r":(online|nitro)\b", re.IGNORECASE)
_STORED_MODEL = re.compile(r"@preset/|:prompt/", re.IGNORECASE)


def model_permissions(requested: str, provider: str) -> frozenset[Permission]:
    """Some model names carry options. A route's targets are the operator's choice, and need no permission."""
    if (":" not in requested and "@" not in requested) or not requested.startswith(f"{provider}/"):
        return NOTHING
    priced = PRICED if _PRICED_SUFFIX.search(requested) else NOTHING
    return priced | STORED if _STORED_MODEL.search(requested) else priced


def option_permissions(given: dict[str, dict[str, Any]], provider: str, allowed: Allowlist) -> frozenset[Permission]:
    needed = NOTHING
    for scope, name, value in _asked(given, provider, allowed):
        try:
            option, value = _checked(scope, name, value, allowed)
        except UnsupportedError:
            if scope == EVERY_PROVIDER:
                continue  # this target will be skipped, and another may serve
            raise
        if value is not None:
            needed |= option.needs(value) if callable(option.needs) else option.needs
    return needed


def chosen_options(
    given: dict[str, dict[str, Any]], provider: str, allowed: Allowlist, lacks: frozenset[str]
) -> dict[str, Any]:
    """The values to send, by their path in the body."""
    if unwanted := lacks.intersection(given.get(EVERY_PROVIDER, ())).difference(given.get(provider, ())):
        allowed = {name: option for name, option in allowed.items() if name not in unwanted}
    chosen: dict[str, Any] = {}
    for scope, name, value in _asked(given, provider, allowed):
        option, value = _checked(scope, name, value, allowed)
        if value is not None:
            path = option.path or name
            chosen[path] = chosen[path] + value if isinstance(chosen.get(path), list) else value
    return chosen


def place(options: dict[str, Any], body: dict[str, Any]) -> dict[str, Any]:
    """Put chosen options into the body. A list, such as the tools, is extended."""
    for path, value in options.items():
        *parents, name = path.split(".")
        holder = body
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = [*holder[name], *value] if isinstance(holder.get(name), list) else value
    return body


def _asked(given: dict[str, dict[str, Any]], provider: str, allowed: Allowlist) -> Iterator[tuple[str, str, Any]]:
    own = given.get(provider, {})
    for name, value in (given.get(EVERY_PROVIDER, {}) | own).items():
        if value is None or (name not in allowed and value in _DEFAULTS.get(name, ())):
            continue
        if name in own:
            yield provider, name, value
        elif name in allowed or name not in _HINTS:
            yield EVERY_PROVIDER, name, value


def _checked(scope: str, name: str, value: Any, allowed: Allowlist) -> tuple[Option, Any]:
    param = name[:100] if scope == EVERY_PROVIDER else f"provider_options.{scope}.{name[:100]}"
    option = allowed.get(name)
    if option is None:
        names = ", ".join(sorted(allowed)) or "none"
        raise UnsupportedError(f"`{param}` is not an option of this provider. Its options are: {names}.", param)
    try:
        value = msgspec.convert(value, option.shape)
        return option, option.convert(value) if option.convert else value
    except (msgspec.ValidationError, ValueError) as error:
        raise UnsupportedError(f"`{param}` cannot be used: {error}.", param) from None


def tier_permissions(tier: str) -> frozenset[Permission]:
    return NOTHING if tier in _DEFAULTS["service_tier"] else PRICED


def one_of(values: Mapping[str, str | None]) -> Callable[[str], str | None]:
    """A converter from our words to the protocol's."""

    def translate(value: str) -> str | None:
        if value not in values:
            raise ValueError(f"this provider has only {', '.join(values)}")
        return values[value]

    return translate


def only(*keys: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A converter for an object that may hold nothing but these keys."""

    def check(value: dict[str, Any]) -> dict[str, Any]:
        if not value.keys() <= set(keys):
            raise ValueError(f"it may hold only {', '.join(keys)}")
        return value

    return check
