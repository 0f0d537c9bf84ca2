"""The tokenizer's process. Each line in is a JSON list of texts, and each line out is their count of tokens.

It ends with its input, or when nobody has asked for a while.
"""

import json
import signal
import sys

import toktok

_IDLE_S = 60

if __name__ == "__main__":
    signal.alarm(_IDLE_S)
    for line in sys.stdin.buffer:
        signal.alarm(_IDLE_S)
        print(sum(toktok.batch_count(json.loads(line), "o200k_base", threads=1)), flush=True)
