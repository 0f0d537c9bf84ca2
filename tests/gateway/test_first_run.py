"""What someone sees who has only just installed it."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.gateway import clean_env, eventually

SERVE = [sys.executable, "-m", "gateway", "serve", "--bind"]


@contextmanager
def serving(folder, **env):
    output = folder / "output"
    with output.open("w") as file:
        process = subprocess.Popen([*SERVE, "127.0.0.1:0"], cwd=folder, env=clean_env(**env), stdout=file)
    try:
        yield eventually(lambda: "needs no account" in output.read_text() and output.read_text(), 60)
    finally:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_printed_command_streams_and_the_key_is_shown_once(tmp_path):
    with serving(tmp_path) as printed:
        assert "Providers: none found" in printed
        pasted = subprocess.run(re.search("curl .*", printed)[0], shell=True, capture_output=True, env=clean_env())
        assert b'"type":"message_end"' in pasted.stdout
    with serving(tmp_path, GROQ_API_KEY="gsk_example") as printed:
        assert "Providers: groq" in printed
        assert "rd_" not in printed


@pytest.mark.parametrize(
    ("config", "named"),
    [("[streams]\nheartbeat = 1", "heartbeat"), ("database = 'mysql://x/y'", "database"), ("", "--bind")],
)
def test_a_failed_start_says_what_to_fix(tmp_path, provider, config, named):
    (tmp_path / "roadie.toml").write_text(config)
    bind = f"127.0.0.1:{0 if config else provider.port}"
    ended = subprocess.run([*SERVE, bind], cwd=tmp_path, env=clean_env(), capture_output=True, text=True, timeout=60)
    assert (ended.returncode, named in ended.stderr, "Traceback" in ended.stderr) == (1, True, False)
