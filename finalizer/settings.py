"""The finalizer's part of the configuration file."""

from typing import Annotated

from msgspec import Meta, Struct, field

from adapters.request import TokenCount
from finalizer.charge import MeteringSettings
from finalizer.limits import Limits
from finalizer.prices import PriceSettings

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class LedgerSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    lease_s: Seconds = 10.0
    """A worker silent for this long has crashed. It saves progress ten times in each lease."""
    admit_wait_s: Seconds = 5.0
    """How long a new request or a look-up waits for the database before it is a 503."""
    settle_wait_s: Seconds = 2.0
    """How long a finished request waits for the database before its settlement goes to the spool."""
    idempotency_ttl_s: Seconds = 600.0
    spool_dir: str | None = None


class FinalizerSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    database: str = "sqlite:///roadie.db"
    prices: dict[str, PriceSettings] = {}
    metering: MeteringSettings = field(default_factory=MeteringSettings)
    plans: dict[str, Limits] = {}
    """Limits for each end user, by plan. The plan `default` covers users who have none."""
    default_max_output_tokens: TokenCount = 4096
    """For a request under a budget that names no output limit."""
    ledger: LedgerSettings = field(default_factory=LedgerSettings)
