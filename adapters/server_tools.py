"""Tools that the provider runs. Each protocol takes its own kinds, and a plain web search crosses between them."""

from typing import Any

from adapters.options import NOTHING, PRICED, STORED, Option
from adapters.request import Permission

Tools = list[dict[str, Any]]

_SEARCHES = ("web_search", "googleSearch", "google_search")
_STORES = ("file_search", "fileSearch", "retrieval")
_CLIENT_RUN = ("bash_", "text_editor_", "computer_", "memory_")
"""Anthropic defines these, but the client runs them, so they cost only their tokens."""


def server_tools_option(path: str, kinds: tuple[str, ...], search: dict[str, Any], *, typed: bool = True) -> Option:
    """`kinds` are prefixes of a tool's `type`, or of its only key where the protocol's tools are not `typed`.

    No protocol lists a kind that names another model or an address, such as an advisor or an MCP server.
    """

    def translate(tool: dict[str, Any]) -> dict[str, Any]:
        kind = _kind(tool)
        settings = tool.keys() - {"type", "name", kind} or tool.get(kind)
        if kind.startswith(kinds) and ("type" in tool) == typed and ("name" in tool) == ("name" in search):
            return tool
        if kind.startswith(_SEARCHES) and not settings:
            return search
        raise ValueError(f"this provider has no tool {kind[:100]!r} with these settings")

    return Option(Tools, path, _permissions, lambda tools: [translate(tool) for tool in tools] or None)


def _kind(tool: dict[str, Any]) -> str:
    return str(tool.get("type") or (next(iter(tool)) if len(tool) == 1 else ""))


def _permissions(tools: Tools) -> frozenset[Permission]:
    needed = NOTHING
    for tool in tools:
        if not _kind(tool).startswith(_CLIENT_RUN):
            needed |= PRICED
        if _kind(tool).startswith(_STORES) or tool.get("container", {"type": "auto"}) != {"type": "auto"}:
            needed |= STORED
    return needed
