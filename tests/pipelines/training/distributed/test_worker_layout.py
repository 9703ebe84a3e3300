import pytest

from pipelines.errors import LipsyncError
from pipelines.training.distributed.worker_layout import WorkerLayout

GPU_NODE, HEAD = (32, 4), (4, 0)


def test_by_default_each_gpu_that_can_share_the_batch_gets_a_worker_and_cores_to_load_with():
    assert WorkerLayout.choose([HEAD, GPU_NODE, GPU_NODE], None, 80) == WorkerLayout(8, 8, True)
    assert WorkerLayout.choose([HEAD, (12, 6)], None, 64, accumulation_steps=2) == WorkerLayout(4, 3, True, 2)
    assert WorkerLayout.choose([(2, 0), (6, 0)], None, 64) == WorkerLayout(1, 6, False)
    with pytest.raises(LipsyncError, match="8 workers need a GPU each, and the cluster has 4"):
        WorkerLayout.choose([GPU_NODE], 8, 64)


def test_what_is_left_of_a_cluster_takes_the_same_steps_in_the_same_memory():
    full = WorkerLayout(16, 8, True)
    assert full.fit_to([HEAD, *[GPU_NODE] * 3], 80) == WorkerLayout(10, 8, True, 2)
    assert full.fit_to([HEAD, *[GPU_NODE] * 5], 80) == full
    assert full.fit_to([HEAD], 80) is None
    assert full.fit_to([GPU_NODE] * 5, 80, max_workers=9) == WorkerLayout(8, 8, True, 2)
    assert WorkerLayout(24, 8, True).fit_to([GPU_NODE] * 4, 48) == WorkerLayout(12, 8, True, 2)
    assert WorkerLayout(4, 1, False).fit_to([(3, 0)], 4) == WorkerLayout(2, 1, False)
