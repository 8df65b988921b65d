"""Other libraries' networks."""

import numpy as np
import pytest
import torch
from support import TINY, blobs, squares

import ipmf
from ipmf import InputError
from ipmf.core import BrownianBridge
from ipmf.nn import MLP, TimeFirst

OWN = TINY | {"width": None}


class LikeTorchcfm(MLP):
    def forward(self, t, x):
        return super().forward(x, t)


def test_a_network_that_takes_the_time_first_needs_one_line():
    results = []
    for kind, wrap in ((MLP, lambda each: each), (LikeTorchcfm, TimeFirst)):
        torch.manual_seed(0)
        results.append(ipmf.fit(*blobs(), network=wrap(kind(3)), **OWN).sample(blobs()[0], seed=0))
    np.testing.assert_allclose(*results, atol=1e-3)
    for use in (
        lambda network: ipmf.fit(*blobs(), network=network, **OWN),
        lambda network: ipmf.Bridge.from_networks(network, network, BrownianBridge(1), 3),
    ):
        with pytest.raises(InputError, match=r"network\(x, t\).*takes \(t, x\).*TimeFirst"):
            use(LikeTorchcfm(3))


@pytest.mark.slow
def test_a_unet_of_diffusers_trains_and_opens_again(tmp_path):
    from diffusers import UNet2DModel

    def unet():
        blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
        return UNet2DModel(block_out_channels=(8, 8), norm_num_groups=2, layers_per_block=1, **blocks)

    x, y = squares(0), squares(1)
    found = ipmf.fit(x, y, network=unet(), out=tmp_path, **OWN).sample(x, seed=0)
    assert found.mean() == pytest.approx(y.mean(), abs=25)
    np.testing.assert_array_equal(ipmf.load(tmp_path, network=unet()).sample(x, seed=0), found)
