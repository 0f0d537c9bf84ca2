"""One log line for each request."""

import sys

import msgspec

from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.outcome import Reason, outcome_of
from finalizer.receipt import Charge


class Telemetry:
    def settled(self, meter: Meter, reason: Reason | None, charge: Charge) -> None:
        self._log({"id": meter.id, "outcome": outcome_of(reason), "reason": reason, "usage": charge.usage})

    def refused(self, request_id: str, error: ApiError) -> None:
        self._log({"id": request_id, "status": error.status, "code": error.code})

    def _log(self, line: object) -> None:
        sys.stderr.write(msgspec.json.encode(line).decode() + "\n")
