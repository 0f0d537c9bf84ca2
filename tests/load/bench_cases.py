"""What the benchmark measures, and which figures it sets side by side."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.load import bench_measures as measures
from tests.load.bench_measures import DELTA_CPU, PEAK, REQUEST_CPU, STREAM_CPU, STREAM_MEMORY, cpu, open_streams, paced
from tests.load.script import Ask, Script


class Case(NamedTuple):
    measure: Callable
    ask: Ask = Ask()
    peers: bool = False
    fresh: bool = False
    """On a new process, whose memory no earlier case has grown."""
    peers_once: bool = False
    """In the first round only, since a peer is not restarted and keeps the memory that it has taken."""
    database: str = "sqlite"


def _chat(script=Script(), prompt_bytes=1000, **fields):  # noqa: B008
    return Ask(script, prompt_bytes=prompt_bytes, **fields)


_LONG, _SILENT = Script(deltas=20_000), Script(deltas=1, ending="stall")
_IMAGE = partial(Ask, interface="images", model="openai/gpt-image-1")
_VECTORS = partial(Ask, interface="embeddings", model="openai/text-embedding-3-small")
_burst = partial(cpu, clients=4, per_delta=True)
_large = partial(cpu, clients=4, peak=True)
_WAYS = {
    "ndjson": {"interface": "ndjson"},
    "openai-endpoint": {"interface": "openai"},
    "anthropic-endpoint": {"interface": "anthropic"},
    "anthropic-messages": {"model": "claude/gpt-4o"},
    "openai-responses": {"model": "responses/gpt-4o"},
    "gemini": {"model": "gemini/gpt-4o"},
    "bedrock-converse": {"model": "converse/gpt-4o"},
    "tls": {"model": "tls/gpt-4o"},
}

CASES = {
    # First, while the peers' processes are as fresh as Roadie's.
    "open-8000": Case(
        partial(open_streams, streams=8000, heartbeats=True), Ask(_SILENT), peers=True, fresh=True, peers_once=True
    ),
    "open-800": Case(partial(open_streams, streams=800), Ask(_SILENT), fresh=True),
    "open-prompts": Case(partial(open_streams, streams=1000), _chat(_SILENT, 200_000), fresh=True),
    "start": Case(measures.start_up, fresh=True),
    "short": Case(partial(cpu, connections=True), _chat(), peers=True),
    "burst": Case(_burst, _chat(_LONG), peers=True),
    "prompt": Case(partial(cpu, clients=8), _chat(prompt_bytes=200_000), peers=True),
    "first": Case(measures.first_delta, _chat(Script(deltas=2, pace_ms=10)), peers=True),
    "paced": Case(partial(paced, streams=100), peers=True),
    "paced-400": Case(partial(paced, streams=400), peers=True),
    "paced-tls": Case(partial(paced, streams=100), Ask(model="tls/gpt-4o")),
    "whole": Case(cpu, _chat(interface="whole"), peers=True),
    **{f"short-{name}": Case(partial(cpu, connections=name == "tls"), _chat(**way)) for name, way in _WAYS.items()},
    **{f"burst-{name}": Case(_burst, _chat(_LONG, **way)) for name, way in _WAYS.items()},
    "short-limits": Case(cpu, _chat(key="limited", user="ada")),
    "short-postgresql": Case(cpu, _chat(), database="postgresql"),
    "tools": Case(partial(cpu, clients=8), _chat(tools=128), peers=True),
    "cjk": Case(partial(cpu, clients=8), _chat(Script(deltas=200, cjk=True), 20_000), peers=True),
    "embeddings": Case(partial(cpu, clients=8), _VECTORS(Script(deltas=8))),
    "images": Case(partial(cpu, clients=4), _IMAGE(Script(deltas=1, words=250_000))),
    "prompt-1mb": Case(_large, _chat(prompt_bytes=1_000_000), fresh=True),
    "prompt-10mb": Case(_large, _chat(prompt_bytes=10_000_000), True, True),
    "deltas-2000": Case(_large, _chat(Script(deltas=2000)), fresh=True),
    "deltas-20000": Case(_large, _chat(_LONG), fresh=True),
    "event-500kb": Case(_large, _chat(Script(deltas=1, words=125_000)), fresh=True),
    "event-5mb": Case(_large, _chat(Script(deltas=1, words=1_250_000)), True, True),
    "leave-2000": Case(partial(measures.leaving, streams=2000), Ask(_SILENT, key="leavers"), fresh=True),
    "beside-embeddings": Case(measures.delay_to_others, _VECTORS(Script(deltas=2048))),
    "beside-image": Case(measures.delay_to_others, _IMAGE(Script(deltas=1, words=2_500_000))),
    "cancel": Case(measures.cancel_elsewhere, Ask(_SILENT)),
}


class Ratio(NamedTuple):
    case: str
    base: str
    figure: str
    times: int = 1
    """Turns a figure for one stream into the whole job's."""


RATIOS = (
    *(Ratio(f"short-{name}", "short", REQUEST_CPU) for name in (*_WAYS, "limits", "postgresql")),
    *(Ratio(f"burst-{name}", "burst", DELTA_CPU) for name in _WAYS),
    Ratio("paced-tls", "paced", DELTA_CPU),
    *(
        Ratio(large, small, figure)
        for large, small in (
            ("prompt-10mb", "prompt-1mb"),
            ("deltas-20000", "deltas-2000"),
            ("event-5mb", "event-500kb"),
        )
        for figure in (REQUEST_CPU, PEAK)
    ),
    *(Ratio("open-8000", "open-800", figure, 10) for figure in (STREAM_CPU, STREAM_MEMORY)),
)
