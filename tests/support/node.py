"""Node.js, and a build of the TypeScript SDK. Tests that need them skip where they are missing."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SDK = Path(__file__).parents[2] / "sdk" / "typescript"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(*command, cwd, env=None):
    """The standard output of a command that must succeed."""
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tsc():
    program("node")
    compiler = SDK / "node_modules" / ".bin" / "tsc"
    return compiler if compiler.exists() else pytest.skip("run `npm ci` in sdk/typescript")


@functools.cache
def _build():
    compiler, folder = tsc(), tempfile.TemporaryDirectory(prefix="roadie-sdk-")
    shutil.copy(SDK / "package.json", folder.name)
    run(compiler, "--outDir", Path(folder.name) / "dist", cwd=SDK)
    return folder


def built_sdk():
    """The folder of ES modules, compiled afresh once per test process."""
    return Path(_build().name) / "dist"
