"""A gateway under measurement: how to ask it, and what its processes use. Linux only."""

import time
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from tests.load.client import Client

_AS_OPENAI = {"sse": "openai", "openai": "openai", "whole": "openai-whole"}


class Subject:
    """`gateway` is Roadie's `Service`. A peer has none, and takes every request in OpenAI's chat format."""

    def __init__(self, name, url, pid, *, gateway=None, model=None, headers=None):
        self.name, self.url, self.pid, self.gateway = name, url, pid, gateway
        self._model, self._headers = model, headers

    def client(self):
        if self.gateway:
            return Client(self.url, self.gateway.keys)
        return Client(self.url, headers=self._headers, whole_url=True)

    def adapt(self, ask):
        if self.gateway:
            return ask
        return replace(ask, interface=_AS_OPENAI[ask.interface], model=self._model or ask.model)

    def processes(self):
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def cpu_s(self):
        """Of every thread. /proc counts in steps of 10 ms, so this reads the clock of clock_getcpuclockid(3)."""
        total = 0.0
        for process in self.processes():
            with suppress(OSError):
                total += time.clock_gettime(~process.pid << 3 | 2)
        return total

    def memory_bytes(self, field="VmRSS"):
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes())
        return sum(int(status.partition(f"{field}:")[2].split()[0]) * 1024 for status in statuses)

    def reset_peak(self):
        for process in self.processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def peak_bytes(self):
        return self.memory_bytes("VmHWM")
