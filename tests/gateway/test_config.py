import pytest

from finalizer.errors import SetupError
from finalizer.ledger.database import sqlite_file
from gateway.config import build_router, load_config

CLEAN = """\
[providers.local]
protocol = "openai-chat"
base_url = "http://127.0.0.1:9/v1"

[routes.smart]
targets = ["local/a", "demo/echo"]
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "roadie.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return build_router(load_config(path))

    return load


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(CLEAN.replace("\n", " \r\n").encode("utf-8-sig")).routes == load(CLEAN).routes


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("databse = 'x'", "databse"),
        ("[streams]\nheartbeat = 1", "heartbeat"),
        ("[streams]\nheartbeat_s = '15'", "streams.heartbeat_s"),
        ("[streams]\nheartbeat_s = nan", "streams.heartbeat_s"),
        ("[providers.mine]\nbase = 'x'", "providers.mine"),
        ("[providers.mine]\nprotocol = 'telnet'\nbase_url = 'http://127.0.0.1:9'", "telnet"),
        ("[providers.openai]\napi_key_env = 'NO_SUCH_VARIABLE'", "NO_SUCH_VARIABLE"),
        ("[routes.smart]\ntargets = []", "routes.smart"),
        ("[routes.smart]\ntargets = ['nobody/x']", "nobody"),
        ("[prices.'demo/echo']\ninput = -1", "demo/echo"),
        ("[prices.'gpt-4o']\ninput = 1\noutput = 1", "gpt-4o"),
        ("[prices.'demo/*']\ninput = 1\noutput = 1", "no pattern"),
        ("[prices.'demo/a']\ninput = 1\n[prices.'Demo/A']\ninput = 2", "Demo/A"),
        ("[plans.Default]\nrpm = 1", "plans.Default"),
        ("cors_origins = ['https://a.example/page']", "cors_origins"),
        ("x = = 1", "line 1"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_entry_is_named(load, content, named):
    with pytest.raises(SetupError, match=named):
        load(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"absent\.toml"):
        load_config(tmp_path / "absent.toml")


def test_stray_spaces_in_a_route_are_dropped(load):
    assert load(CLEAN.replace("smart", '"smart "').replace("local/a", " local / a")).routes == load(CLEAN).routes


@pytest.mark.parametrize("url", ["SQLite:///a.db", " sqlite:///a.db \n", "sqlite:/// a.db", "sqlite:///~/a.db"])
def test_another_spelling_of_the_database_is_the_same_ledger(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert sqlite_file(url) == tmp_path / "a.db"


@pytest.mark.parametrize("url", ["sqlite://data/a.db", "sqlite:///a.db?mode=ro", "sqlite:///:memory: ", "a.db"])
def test_a_database_that_would_be_misread_is_refused(url):
    with pytest.raises(SetupError, match="`database` must"):
        sqlite_file(url)
