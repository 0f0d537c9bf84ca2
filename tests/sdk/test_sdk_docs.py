"""The examples of both manuals run. The TypeScript ones are type-checked, and use the packed tarball."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.gateway import REPO, clean_env
from tests.support.node import SDK, program, run, tsc
from tests.support.provider import done, reply, text, tool_call


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (REPO / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.fixture
def env(launch, provider):
    """A gateway with the routes that the examples name."""
    smart = provider.script(tool_call(0, "weather", '{"city": "Oslo"}'), done(finish="tool_calls"))
    provider.script(text("It is raining in Oslo."), done(), model=smart)
    search = provider.script(reply({"data": [{"index": 0, "embedding": [0.5]}]}))
    gateway = launch(f'routes.smart.targets = ["chat/{smart}"]\nroutes.search.targets = ["openai/{search}"]')
    return clean_env(ROADIE_API_KEY=gateway.key, ROADIE_BASE_URL=gateway.url)


def test_the_python_manuals_examples_run(env, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples("python.md", "python")))
    assert "It is raining in Oslo." in run(sys.executable, "-W", "error", script, cwd=tmp_path, env=env)
    (command,) = examples("python.md", "console")
    path = f"{Path(sys.executable).parent}:{env['PATH']}"
    assert "Hello" in run("sh", "-c", command.split("\n")[0].removeprefix("$ "), cwd=tmp_path, env=env | {"PATH": path})


def test_the_typescript_manuals_examples_run_from_the_packed_tarball(env, tmp_path):
    compiler, npm, source, app = tsc(), program("npm"), tmp_path / "source", tmp_path / "app"
    shutil.copytree(SDK, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(SDK / "node_modules")
    app.mkdir()
    (app / "package.json").write_text('{"type": "module"}')
    run(npm, "pack", "--pack-destination", app, cwd=source)
    run(npm, "install", "--offline", "--no-audit", *app.glob("*.tgz"), cwd=app)
    assert [path.name for path in app.glob("node_modules/[!.]*")] == ["roadie-client"]
    (app / "examples.ts").write_text("\n".join(examples("typescript.md", "ts")))
    run(compiler, "--strict", "--module", "nodenext", "--target", "es2022", "examples.ts", cwd=app)
    assert "It is raining in Oslo." in run("node", "examples.js", cwd=app, env=env)
