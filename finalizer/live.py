"""A request that this worker holds, from admission until its settlement is in the database."""

from msgspec import Struct

from finalizer.charge import Progress
from finalizer.ledger.entries import Claim
from finalizer.ledger.terms import Terms
from finalizer.meter import Meter
from finalizer.receipt import Receipt


class LiveRequest(Struct):
    meter: Meter | None
    """`None` once the request has ended."""
    receipt: Receipt
    """As it opened."""
    terms: Terms | None
    claim: Claim | None
    progress: Progress
    saved: Progress
    """The progress that the database has."""

    def cancel(self) -> None:
        """Too early, this does nothing; the flag on the row stays, so the next poll calls it again."""
        if self.meter is not None and self.meter.on_cancel is not None:
            self.meter.on_cancel()
