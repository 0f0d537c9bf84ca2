"""The units, and the protocols that systemd speaks with the service."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading

import pytest

from gateway.settings import StreamSettings
from tests.support.gateway import REPO, eventually, frames
from tests.support.operating import accepts, log_lines, recorded, steady_load
from tests.support.provider import done, text

UNITS = [REPO / "deploy/roadie.service", REPO / "deploy/roadie.socket"]
SERVE = [sys.executable, "-m", "gateway", "serve"]
AS_SYSTEMD_DOES = ["bash", "-c", 'exec 3<&0 </dev/null; LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"', "bash"]

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's tools")
needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


@pytest.fixture
def notifications():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(f"{folder}/notify")
        sock.settimeout(60)
        yield sock


@pytest.fixture
def activate(unstarted, notifications):
    """Holds the socket, as systemd does. Each call starts a service on it, and waits until that is ready."""
    with socket.create_server(("127.0.0.1", unstarted.port)) as listener:

        def start(count):
            command = [*AS_SYSTEMD_DOES, *SERVE, "--workers", str(count)]
            process = unstarted.spawn(command, {"NOTIFY_SOCKET": notifications.getsockname()}, stdin=listener)
            while notifications.recv(100) != b"READY=1":
                pass
            return process

        yield start


@needs_systemd
def test_the_units_verify_cleanly(tmp_path):
    standby = shutil.copy(UNITS[0], tmp_path / "roadie-standby.service")
    verified = subprocess.run(["systemd-analyze", "verify", *UNITS, standby], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")


@needs_systemd
def test_the_service_is_exposed_at_most_two_in_ten():
    report = subprocess.check_output(["systemd-analyze", "security", "--offline=true", UNITS[0]], text=True)
    assert float(re.search(r"Overall exposure level for roadie.service: ([\d.]+)", report)[1]) <= 2.0


def test_systemd_waits_longer_than_a_drain():
    assert int(re.search(r"TimeoutStopSec=(\d+)", UNITS[0].read_text())[1]) > StreamSettings().drain_s + 12


@needs_systemd
@pytest.mark.parametrize("count", [1, 2])
def test_a_connection_activates_the_service_which_reports_each_state(unstarted, notifications, count):
    activator = ["systemd-socket-activate", f"--listen=127.0.0.1:{unstarted.port}", "--setenv=PROVIDER_KEY"]
    activator += ["--setenv=PYTHONPATH", f"--setenv=NOTIFY_SOCKET={notifications.getsockname()}"]
    process = unstarted.spawn([*activator, *SERVE, "--workers", str(count)], {"PYTHONPATH": str(REPO)})
    eventually(lambda: accepts(unstarted.port))
    assert unstarted.stream("any").text == "word word word "
    assert notifications.recv(100) == b"READY=1"
    process.send_signal(signal.SIGHUP)
    assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", notifications.recv(100))
    assert notifications.recv(100) == b"READY=1"
    process.terminate()
    assert (notifications.recv(100), process.wait(30)) == (b"STOPPING=1", 0)


@needs_bash
@pytest.mark.parametrize("count", [1, 2])
def test_a_restart_under_load_refuses_no_connection_and_loses_no_row(unstarted, activate, count):
    old = activate(count)
    with steady_load(unstarted) as (ids, failures):
        eventually(lambda: len(ids) > 10)
        old.terminate()
        assert old.wait(30) == 0
        before = len(ids)
        activate(count)
        eventually(lambda: len(ids) > before + 10)
    assert not failures
    assert {id: receipt["outcome"] for id, receipt in recorded(unstarted).items()} == dict.fromkeys(ids, "ok")


@needs_bash
def test_a_standby_answers_while_the_service_drains(unstarted, activate, provider):
    unstarted.config_path.write_text(unstarted.config_path.read_text().replace("drain_s = 3", "drain_s = 600"))
    old, go_on = activate(1), threading.Event()
    with unstarted.open(provider.script(text("a"), go_on, done())) as response:
        activate(1)
        old.terminate()
        assert {unstarted.stream("any").error for _ in range(20)} == {None}
        go_on.set()
        assert list(frames(response))[-1] == "[DONE]"
    assert old.wait(30) == 0


def test_credentials_give_the_keys_and_the_database_and_are_read_again(unstarted, provider, tmp_path):
    (folder := tmp_path / "credentials").mkdir()
    (folder / "roadie_PROVIDER_KEY").write_text("sk-first\n")
    unstarted.config_path.write_text(unstarted.config_path.read_text().partition("\n")[2])
    (tmp_path / "roadie.db").rename(tmp_path / "moved.db")
    (folder / "ROADIE_DATABASE_URL").write_text("sqlite:///moved.db\n")
    unstarted.env["CREDENTIALS_DIRECTORY"] = str(folder)
    process = unstarted.spawn([*SERVE, "--bind", f"127.0.0.1:{unstarted.port}"])
    unstarted.wait_until_ready()
    unstarted.stream(model := provider.script(text("a"), done()))
    (folder / "roadie_PROVIDER_KEY").write_text("sk-second")
    process.send_signal(signal.SIGHUP)
    eventually(lambda: log_lines(unstarted, message="reloaded the configuration"))
    unstarted.stream(model)
    assert [call.headers["authorization"] for call in provider.calls(model)] == ["Bearer sk-first", "Bearer sk-second"]
    assert len(unstarted.command("usage", "--by", "request", "--format", "jsonl").stdout.splitlines()) == 2


def test_no_first_key_is_written_to_the_journal(unstarted, tmp_path):
    (tmp_path / "roadie.db").unlink()
    with (journal := tmp_path / "journal").open("w") as stream:
        status = os.fstat(stream.fileno())
        env = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        unstarted.spawn([*SERVE, "--bind", "127.0.0.1:0"], env, stdout=stream)
    eventually(lambda: "roadie keys create" in journal.read_text(), 60)
    assert "Bearer" not in journal.read_text()
    assert unstarted.command("keys", "list", "--format", "jsonl").stdout == ""
