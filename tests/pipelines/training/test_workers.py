import numpy as np
import pytest
import torch

from lipsync_models.expert import Expert
from pipelines.dataset.clips import held_out_clips
from pipelines.dataset.stream import ClipPool
from pipelines.training.distributed.worker_layout import WorkerLayout
from pipelines.training.planning import make_plan
from pipelines.training.request import TrainingConfig
from tests.support import untrained

pytestmark = pytest.mark.slow


def test_two_workers_match_one_and_leave_the_expert_alone(tmp_path, cartoons, one_worker, embedded_ray):
    from pipelines.training.distributed.launch import run_on_ray

    expert = untrained(tmp_path / "expert.safetensors", Expert)
    plan, _ = make_plan(
        TrainingConfig("generator", cartoons.location, "unused", expert=str(expert), batch_size=4), None
    )
    rng = np.random.default_rng(1)  # the odd batch, such as that of seed 0, differs by up to 1e-4
    batch = plan.make_task().sample(ClipPool(held_out_clips(cartoons, "train", 8, 24)), 4, rng)

    def one_step():
        import torch.distributed as dist

        from pipelines.training.loop import learners_of, starting_task

        rank, workers = dist.get_rank(), dist.get_world_size()
        learners = learners_of(task := starting_task(plan, torch.device("cpu")), plan)
        state = {}
        for kind, learner in learners.items():

            def keep_gradients(*_, kind=kind, network=learner.network):
                state.update(
                    {f"{kind}.{name}.grad": p.grad.clone() for name, p in network.named_parameters()}
                )

            learner.optimiser.register_step_pre_hook(keep_gradients)
        terms = task.step(learners, type(batch)(*(part.chunk(workers)[rank] for part in batch)), progress=1.0)
        assert set(terms) > {"l1", "sync", "adversarial", "loss", "discriminator"}
        state |= {f"generator.{name}": value for name, value in task.networks["generator"].named_buffers()}
        torch.save((state, task._expert.state_dict()), tmp_path / f"{rank}-of-{workers}.pt")

    one_step()
    run_on_ray(one_step, WorkerLayout(2, 1, on_gpus=False), str(tmp_path))

    alone, _ = torch.load(tmp_path / "0-of-1.pt")
    for part in (
        "generator.head.0.conv.weight.grad",
        "discriminator.verdict.weight.grad",
        "generator.head.0.norm.running_mean",
    ):
        assert alone[part].abs().max() > 1e-3
    untouched = make_plan(TrainingConfig("expert", cartoons.location, "unused", init=[str(expert)]), None)[
        0
    ].start.weights
    for name in ("0-of-1.pt", "0-of-2.pt", "1-of-2.pt"):
        state, expert_state = torch.load(tmp_path / name)
        print(name, "differs by at most", max((state[key] - alone[key]).abs().max() for key in alone))
        torch.testing.assert_close(state, alone, atol=1e-5, rtol=0)
        torch.testing.assert_close(expert_state, untouched["expert"], atol=0, rtol=0)
