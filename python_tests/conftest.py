import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and not os.environ.get("RSVQA_NETWORK"):
        pytest.skip("set RSVQA_NETWORK=1 to download pretrained weights")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own feature cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RSVQA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds rsvqa-lr, rsvqa-hr, rsivqa and vqa-v2."""
    if not os.environ.get("RSVQA_DATA"):
        pytest.skip("set RSVQA_DATA to a folder of real data sets")
    return Path(os.environ["RSVQA_DATA"]).resolve()
