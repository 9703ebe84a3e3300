import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="session")
def one_worker(tmp_path_factory):
    """A process group of this process alone, which is all that DeepSpeed needs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_RANK", "0")
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield
        dist.destroy_process_group()


@pytest.fixture(autouse=True)
def all_threads():
    """A task may give some up, in what it takes to be a worker's process."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
