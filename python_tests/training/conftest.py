import multiprocessing

import pytest
import torch

from python_tests.training import cases


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As in the workers: results are the same to the bit only for the same number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A run that nothing disturbed."""
    return cases.train(tmp_path_factory.mktemp("whole"))


@pytest.fixture(scope="session")
def processes():
    """Starts processes that have torch imported already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rsvqa_ext.training", "torch._dynamo"])
    return context
