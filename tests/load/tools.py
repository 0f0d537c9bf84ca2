"""Runs a load tool for a test, in a process of its own: they use asyncio and gevent, and pytest here uses trio."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.gateway import REPO


def run_tool(name, *arguments):
    if sys.platform != "linux" or not all(map(find_spec, ("aiohttp", "locust", "uvloop"))):
        pytest.skip("needs Linux and the `load` extra")
    command = [sys.executable, "-m", f"tests.load.{name}", *map(str, arguments)]
    with subprocess.Popen(command, cwd=REPO, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as tool:
        try:
            output = tool.communicate(timeout=600)[0]
        finally:
            tool.terminate()  # SIGKILL would leave its gateways running
    return tool.returncode, output
