import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test starts from an empty cache."""
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
