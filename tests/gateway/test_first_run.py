"""What someone sees who has only just installed it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.gateway import REPO, clean_env, eventually

ROADIE = [sys.executable, "-m", "gateway"]
UV = [sys.executable, "-m", "uv", "--quiet"]
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@contextmanager
def serving(folder, roadie=ROADIE, **env):
    output, command = folder / "output", [*roadie, "serve", "--bind", "127.0.0.1:0"]
    with output.open("w") as file:
        process = subprocess.Popen(command, cwd=folder, env=clean_env(**env), stdout=file)
    try:
        yield eventually(lambda: "needs no account" in output.read_text() and output.read_text(), 90)
    finally:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


def paste_curl(printed):
    return subprocess.run(re.search("curl .*", printed)[0], shell=True, capture_output=True, env=clean_env()).stdout


def install(folder, source, python=sys.executable):
    """Into an environment of its own. Returns that environment's `bin`."""
    subprocess.run([*UV, "venv", "--python", python, folder / "env"], check=True)
    options = ["--python", folder / "env", "--constraint", REPO / "constraints.txt", "--compile-bytecode"]
    subprocess.run([*UV, "pip", "install", *options, source], check=True)
    return folder / "env" / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, REPO], check=True)
    return next(folder.glob("*.whl"))


@needs_curl
def test_the_printed_command_streams_and_the_key_is_shown_once(tmp_path):
    with serving(tmp_path) as printed:
        assert "Providers: none found" in printed
        assert b'"type":"message_end"' in paste_curl(printed)
    with serving(tmp_path, GROQ_API_KEY="gsk_example") as printed:
        assert "Providers: groq" in printed
        assert "rd_" not in printed


@needs_curl
def test_a_wheel_serves_outside_the_checkout(tmp_path, wheel):
    with serving(tmp_path, [install(tmp_path, wheel) / "roadie"], PYTHONPATH="") as printed:
        assert b'"type":"message_end"' in paste_curl(printed)
        assert httpx.get(re.search(r"http\S+/console", printed)[0], trust_env=False).status_code == 200


@pytest.mark.skipif(not os.environ.get("ROADIE_NEWER_PYTHON"), reason="set ROADIE_NEWER_PYTHON to a Python 3.13")
def test_a_newer_python_and_its_newer_quart_treat_connections_alike(tmp_path, wheel):
    python = (
        install(tmp_path, f"roadie-gateway[bedrock] @ {wheel.as_uri()}", os.environ["ROADIE_NEWER_PYTHON"]) / "python"
    )
    tests = [f"tests/gateway/test_{name}.py" for name in ("connections", "bad_input", "streaming")]
    env = os.environ | {"ROADIE_SERVER_PYTHON": str(python)}
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests], cwd=REPO, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout


@pytest.mark.parametrize(
    ("config", "named"),
    [("[streams]\nheartbeat = 1", "heartbeat"), ("database = 'mysql://x/y'", "database"), ("", "--bind")],
)
def test_a_failed_start_says_what_to_fix(tmp_path, provider, config, named):
    (tmp_path / "roadie.toml").write_text(config)
    command = [*ROADIE, "serve", "--bind", f"127.0.0.1:{0 if config else provider.port}"]
    ended = subprocess.run(command, cwd=tmp_path, env=clean_env(), capture_output=True, text=True, timeout=60)
    assert (ended.returncode, named in ended.stderr, "Traceback" in ended.stderr) == (1, True, False)
