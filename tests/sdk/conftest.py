import pytest

from tests.sdk.drivers import PYTHON_DRIVERS, Job, node_driver
from tests.support.browser import browser, page

__all__ = ["browser", "page"]


@pytest.fixture(scope="module")
def run_typescript():
    with node_driver() as run:
        yield run


@pytest.fixture(params=["typescript", *PYTHON_DRIVERS])
def run_job(request):
    return PYTHON_DRIVERS.get(request.param) or request.getfixturevalue("run_typescript")


@pytest.fixture
def sdk(run_job, gateway):
    """Makes one call on the running gateway, unless `url` names another server."""

    def call(name, params=None, **settings):
        settings = {"url": gateway.url, "key": gateway.key} | settings
        return run_job(Job(name, {} if params is None else params, **settings))

    return call
