"""The gateway package's own part of the configuration file."""

from typing import Annotated

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0, le=7 * 86_400)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class RouteSettings(Section, frozen=True, kw_only=True):
    targets: Annotated[list[str], Meta(min_length=1)]


class StreamSettings(Section, frozen=True, kw_only=True):
    heartbeat_s: Seconds = 15
    answer_timeout_s: Seconds = 40
    idle_timeout_s: Seconds = 300
    total_timeout_s: Seconds = 3600
    drain_s: Annotated[float, Meta(ge=0, le=86_400)] = 30
    retries: Annotated[int, Meta(ge=0, le=10)] = 2


class ServerSettings(Section, frozen=True, kw_only=True):
    max_streams: Annotated[int, Meta(ge=1)] = 9_000
    header_timeout_s: Seconds = 10
    body_timeout_s: Seconds = 60
    stall_timeout_s: Seconds = 30
    keep_alive_s: Seconds = 75


class TelemetrySettings(Section, frozen=True, kw_only=True):
    metrics: bool = True
    request_log: bool = True
