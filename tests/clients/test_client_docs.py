"""The examples in the pages on OpenAI's and Anthropic's clients run, and the API's page names every call."""

import re
import sys

import pytest

from gateway.openapi import CALLS
from tests.clients.vendors import HERE, environment, node
from tests.support.gateway import REPO
from tests.support.node import run
from tests.support.provider import done, text, tool_call

PAGES = ["openai.md", "anthropic.md"]


def code_in(page, language):
    return "\n".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", (REPO / "docs" / page).read_text()))


@pytest.mark.parametrize("page", PAGES)
def test_a_vendor_pages_python_examples_run(launch, provider, page, tmp_path):
    smart = provider.script(tool_call(0, "weather", '{"city": "Oslo"}'), done(finish="tool_calls"))
    provider.script(text("It is raining."), done(), model=smart)
    env = environment(launch(f'routes.smart.targets = ["chat/{smart}"]'))
    assert re.search(
        "(?s)Hello.*It is raining", run(sys.executable, "-c", code_in(page, "python"), cwd=tmp_path, env=env)
    )


@pytest.mark.parametrize("page", PAGES)
def test_a_vendor_pages_javascript_examples_run(gateway, page):
    assert "Hello" in run(node(), "--input-type=module", "-e", code_in(page, "js"), cwd=HERE, env=environment(gateway))


def test_the_api_page_names_every_call():
    page = (REPO / "docs" / "api.md").read_text()
    assert [call.route for call in CALLS if f"`{call.route}`" not in page] == []
