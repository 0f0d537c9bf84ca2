import pytest

from tests.support.gateway import providers_toml
from tests.support.operating import Commanded


@pytest.fixture
def unstarted(provider, tmp_path):
    """A gateway's folder, file and key. The test starts the process in its own way."""
    gateway = Commanded(tmp_path, f"[streams]\ndrain_s = 3\n{providers_toml(provider)}")
    yield gateway
    gateway.stop_all()
