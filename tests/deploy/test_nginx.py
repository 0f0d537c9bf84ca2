"""The shipped site in a real nginx. Only its addresses and certificate paths are changed."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest
import trustme

from tests.support.gateway import REPO, chat_body, eventually
from tests.support.operating import accepts, free_port
from tests.support.provider import DROP, HANG, done, text

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
MIB = 1024 * 1024

pytestmark = pytest.mark.skipif(not (NGINX and shutil.which("curl")), reason="needs nginx and curl")


class Site:
    def __init__(self, folder, key, upstream_ports):
        self.folder, self.key, self.port = folder, key, free_port()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        site = (REPO / "deploy/nginx.conf").read_text()
        for shipped, here in {
            "server 127.0.0.1:8080;": "".join(f"server 127.0.0.1:{port};" for port in upstream_ports),
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "listen [::]:443": "#",
            "/etc/ssl/roadie/fullchain.pem": "server.pem",
            "/etc/ssl/roadie/privkey.pem": "server.pem",
        }.items():
            assert shipped in site
            site = site.replace(shipped, here)
        paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        main = "daemon off; master_process off; pid nginx.pid; error_log error.log; events {}"
        (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths}\n{site} }}")

    @contextmanager
    def running(self):
        with subprocess.Popen([NGINX, "-p", self.folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
            try:
                eventually(lambda: process.poll() is not None or accepts(self.port))
                assert process.poll() is None, (self.folder / "error.log").read_text()
                yield self
            finally:
                process.kill()

    @contextmanager
    def curl(self, path, body=None, version="--http2"):
        """The lines of the response as they arrive, headers first."""
        command = ["curl", "-sNi", version, "--max-time", "60", "--noproxy", "*", "--cacert", self.folder / "ca.pem"]
        command += ["-H", f"authorization: Bearer {self.key}", "-H", "expect:", f"https://127.0.0.1:{self.port}{path}"]
        if body is not None:
            (self.folder / "body").write_text(json.dumps(body))
            command += ["--data-binary", f"@{self.folder / 'body'}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout
            finally:
                process.kill()

    def fetch(self, *args):
        with self.curl(*args) as lines:
            return lines.read()


@pytest.fixture(scope="module")
def behind(launch_for_module):
    return launch_for_module("[streams]\nheartbeat_s = 0.2")


@pytest.fixture(scope="module")
def site(behind, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("nginx"), behind.key, [behind.port]).running() as site:
        yield site


def read_until(lines, start):
    return next(line for line in lines if line.startswith(start))


@pytest.mark.parametrize(("version", "status"), [("--http2", "HTTP/2 200"), ("--http1.1", "HTTP/1.1 200")])
def test_deltas_and_heartbeats_pass_at_once_and_leaving_reaches_the_provider(site, behind, provider, version, status):
    go_on = threading.Event()
    model = provider.script(text("first"), go_on, text("second"), HANG)
    with site.curl("/v1/chat", chat_body(model, stream=True), version) as lines:
        assert next(lines).startswith(status)
        request_id = read_until(lines, "x-request-id").split()[1]
        assert "first" in read_until(lines, 'data: {"type":"content_delta"')
        read_until(lines, ":")
        go_on.set()
        assert "second" in read_until(lines, "data:")
    eventually(lambda: provider.calls(model)[0].ended_at)
    assert behind.receipt(request_id)["outcome"] == "client_disconnected"


def test_leaving_before_any_byte_reaches_the_provider_through_nginx(site, provider):
    model = provider.script(HANG)
    with site.curl("/v1/chat", chat_body(model)):
        [call] = eventually(lambda: provider.calls(model))
    eventually(lambda: call.ended_at)


def test_a_body_of_32_mib_passes_and_one_more_byte_gets_the_gateways_error(site, provider):
    model = provider.script(text("a"), done())
    room = 32 * MIB - len(json.dumps(chat_body(model, "")))
    assert site.fetch("/v1/chat", chat_body(model, "x" * room)).startswith("HTTP/2 200")
    assert len(provider.calls(model)[0].body.pop("messages")[0]["content"]) == room
    assert "request_too_large" in site.fetch("/v1/chat", chat_body(model, "x" * (room + 1)))


def test_the_site_hides_metrics(site, behind):
    assert behind.http.get("/metrics").status_code == 200
    assert site.fetch("/metrics").startswith("HTTP/2 404")


def test_a_post_passes_over_a_host_that_is_down_but_is_never_sent_twice(provider, tmp_path):
    """The scripted provider stands in for two gateways that die with the request in hand."""
    model = provider.script(DROP)
    with Site(tmp_path, "any", [free_port(), provider.port, provider.port]).running() as site:
        assert site.fetch("/v1/chat", {"model": model}).startswith("HTTP/2 502")
    assert len(provider.calls(model)) == 1
