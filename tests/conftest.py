import os
from pathlib import Path

import matplotlib as mpl
import pytest

mpl.use("agg")


@pytest.fixture(autouse=True, scope="session")
def isolated_settings(tmp_path_factory):
    """Tests never touch the user's cache, and start workers only where they ask for them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULIB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ULIB_WORKERS", "1")
        patch.setenv("ULIB_DEVICE", "cpu")
        patch.delenv("ULIB_SCHEDULER", raising=False)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ULIB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ULIB_DATA"):
        pytest.skip("needs the real datasets: set ULIB_DATA")
    return Path(os.environ["ULIB_DATA"])
