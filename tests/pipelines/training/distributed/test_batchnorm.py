import copy

import torch
from torch import nn

from pipelines.training.distributed.batchnorm import share_batch_norms


def test_it_computes_what_torchs_batchnorm_does(one_worker):
    torch.manual_seed(0)
    theirs = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5)).double()
    nn.init.normal_(theirs[1].weight)
    ours = copy.deepcopy(theirs)
    share_batch_norms(ours)
    x, target = torch.randn(4, 3, 8, 9).double() + 2, torch.randn(4, 5, 6, 7).double()

    def outcome(network):
        y = network(x)
        (y - target).square().sum().backward()
        return y, [p.grad for p in network.parameters()], network.state_dict(), network.eval()(x)

    assert type(ours[1]) is not nn.BatchNorm2d
    torch.testing.assert_close(outcome(ours), outcome(theirs), atol=1e-9, rtol=0)
