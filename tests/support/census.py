"""The `roadie` command, which on SIGUSR1 also writes what its process holds to `census.json`."""

import gc
import json
import signal
import sys
from collections import Counter
from pathlib import Path

from gateway.cli import main


def take_census(*_):
    gc.collect()
    kinds = Counter(type(one).__name__ for one in gc.get_objects())
    census = {kind: kinds[kind] for kind in ("Task", "Relay", "Meter", "Exchange", "Connection")}
    Path("census.part").write_text(json.dumps(census | {"blocks": sys.getallocatedblocks()}))
    Path("census.part").replace("census.json")


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, take_census)
    main()
