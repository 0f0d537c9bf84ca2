"""The tokenizer's process. Each line in is a JSON list of texts, and each line out is their count of tokens.

It ends with its input, or when nobody has asked for a while.
"""

import json
import os
import signal
import sys
from contextlib import suppress

import toktok

_IDLE_S = 60

if __name__ == "__main__":
    signal.alarm(_IDLE_S)
    with suppress(ConnectionError):  # the worker has been killed
        for line in sys.stdin.buffer:
            signal.alarm(_IDLE_S)
            if line.endswith(b"\n"):
                count = sum(toktok.batch_count(json.loads(line), "o200k_base", threads=1))
                os.write(sys.stdout.fileno(), b"%d\n" % count)
