import copy
import itertools

import pytest

from tests.console.driving import sign_in
from tests.support.browser import browser, page  # noqa: F401

_projects = itertools.count()


@pytest.fixture
def project(gateway):
    """The shared gateway, seen with the key of a project that has made no request."""
    key = gateway.create_key(project=f"console-{next(_projects)}")
    view = copy.copy(gateway)
    with gateway.client(key) as view.http:
        view.key = key
        yield view


@pytest.fixture
def complaints(page):  # noqa: F811
    """The browser's errors and warnings, blocked content among them. A test removes those that it expects."""
    found = []
    page.on("console", lambda message: message.type in ("error", "warning") and found.append(message.text))
    yield found
    assert found == []


@pytest.fixture
def console(page, project, complaints):  # noqa: F811
    """A signed-in page. It may ask only for its own files and the public API, and never put the key in a URL."""
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    sign_in(page, project.url, project.key)
    yield page
    allowed = (f"{project.url}/console", f"{project.url}/v1/")
    assert [url for url in urls if not url.startswith(allowed) or project.key in url] == []
