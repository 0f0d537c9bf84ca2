import os

import pytest

from tests.support.gateway import Gateway, providers_toml
from tests.support.provider import ScriptedProvider

pytest_plugins = ["tests.support.postgres"]


@pytest.fixture(scope="session")
def provider():
    provider = ScriptedProvider()
    yield provider
    provider.close()


@pytest.fixture(scope="module", autouse=True)
def _fresh_scripts(provider):
    """Two modules may script the same model's name."""
    provider.forget()


def _launcher(provider, tmp_path_factory):
    started = []

    def launch(config="", **options):
        """Start a gateway with the scripted provider under its usual names, after the TOML in `config`."""
        started.append(Gateway(tmp_path_factory.mktemp("gateway"), f"{config}\n{providers_toml(provider)}", **options))
        return started[-1]

    yield launch
    for gateway in started:
        gateway.stop()


@pytest.fixture
def launch(provider, tmp_path_factory):
    """Starts gateways that last for one test."""
    yield from _launcher(provider, tmp_path_factory)


@pytest.fixture(scope="module")
def launch_for_module(provider, tmp_path_factory):
    yield from _launcher(provider, tmp_path_factory)


@pytest.fixture(scope="session")
def gateway(provider, tmp_path_factory):
    """One gateway on default settings, for the tests that need no others."""
    for launch in _launcher(provider, tmp_path_factory):
        gateway = launch()
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(params=["sse", "ndjson"])
def framing(request):
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips((yield))


def _without_skips(report):
    """CI installs all that the tests need, so there a skip means that something is broken."""
    if report.skipped and os.environ.get("ROADIE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
