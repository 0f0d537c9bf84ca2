"""`roadie serve --workers N`."""

import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import psutil

from tests.support.gateway import clean_env, eventually, frames
from tests.support.operating import Scrape, accepts, is_running, log_lines, recorded, steady_load, workers
from tests.support.provider import done, text

TWO = ("--workers", "2")
SERVE = [sys.executable, "-m", "gateway", "serve", "--bind", "127.0.0.1:0"]


def clients_of(worker, gateway):
    return sum(one.laddr.port == gateway.port and one.status == "ESTABLISHED" for one in worker.net_connections())


def test_one_worker_is_one_process(launch):
    assert workers(launch()) == []


def test_connections_reach_every_worker(launch):
    gateway = launch(args=TWO)
    with ExitStack() as sockets:

        def spread():
            sockets.enter_context(gateway.socket())
            return [clients_of(worker, gateway) >= 5 for worker in workers(gateway)] == [True, True]

        eventually(spread)


def test_a_dead_worker_is_replaced_on_the_last_good_configuration(launch):
    gateway = launch('[routes.route]\ntargets = ["chat/any"]', args=TWO)
    gateway.config_path.write_text("not TOML")
    first = workers(gateway)
    for worker in first:
        worker.kill()
    eventually(lambda: not any(map(is_running, first)))
    assert gateway.stream("route").text == "word word word "
    eventually(lambda: Scrape(gateway.http)("workers") == 2)
    assert gateway.log.count("listening on") == 1
    assert f"worker {first[0].pid} was killed by signal 9" in gateway.log


def test_a_worker_that_cannot_start_is_retried_ever_more_slowly(launch):
    gateway = launch(args=TWO)
    spool = gateway.folder / "roadie.db-spool"
    spool.rmdir()
    spool.touch()
    workers(gateway)[0].kill()
    eventually(lambda: "another in 0.4 s" in gateway.log)
    assert "could not start: Cannot write to the spool folder" in gateway.log
    assert gateway.http.get("/healthz").status_code == 200
    spool.unlink()
    eventually(lambda: Scrape(gateway.http)("workers") == 2)


def test_stopping_one_worker_fails_no_request(launch):
    gateway = launch(args=TWO)
    with steady_load(gateway) as (ids, failures):
        for worker in workers(gateway):
            worker.terminate()
            eventually(lambda worker=worker: not is_running(worker))
    assert not failures
    assert Scrape(gateway.http)("requests_total") == len(ids) > 0


def test_workers_drain_and_exit_when_the_supervisor_dies(launch, provider):
    gateway, go_on = launch(args=TWO), threading.Event()
    orphans = workers(gateway)
    with gateway.open(provider.script(text("a"), go_on, done())) as response:
        gateway.process.kill()
        eventually(lambda: not accepts(gateway.port))
        go_on.set()
        assert list(frames(response))[-1] == "[DONE]"
    eventually(lambda: not any(map(is_running, orphans)))
    assert [receipt["outcome"] for receipt in recorded(gateway).values()] == ["ok"]
    assert len(log_lines(gateway, level="error")) == 2


def test_a_failed_start_of_several_workers_is_one_message(tmp_path):
    (tmp_path / "roadie.db").write_text("This is not a database. " * 100)
    command = [*SERVE, "--workers", "3"]
    ended = subprocess.run(command, cwd=tmp_path, env=clean_env(), capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1)
    assert "not a database" in ended.stderr


def test_a_first_run_of_several_workers_prints_one_key_and_leaves_nothing_behind(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    env = clean_env(TMPDIR=str(temporary))
    with psutil.Popen([*SERVE, "--workers", "3"], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "listening on" in process.stdout.readline()
            assert len(process.children()) == 3
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stdout.read().count("first API key") == 1
    assert (process.wait(), list(temporary.iterdir())) == (0, [])
