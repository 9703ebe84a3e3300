import pytest
import torch


@pytest.fixture(autouse=True)
def restore_torch_threads():
    """Some tasks halve torch's threads, as they expect to have a worker's process to themselves."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
