"""A convolution that pads with its input's own elements agrees with PyTorch's."""

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import nn


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    ("rank", "options"),
    [(1, {"padding": "same"}), (2, {"padding": (1, 2), "stride": 2}), (3, {"padding": 1})],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_against_pytorch(mode, rank, options):
    theirs = getattr(torch.nn, f"Conv{rank}d")(2, 3, 4, padding_mode=mode, **options)
    ours = getattr(nn, f"Conv{rank}d")(2, 3, 4, padding_mode=mode, **options)
    ours.load_state_dict({name: sh.tensor(each.numpy()) for name, each in theirs.state_dict().items()})
    x = torch.randn(2, 2, *[5] * rank, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(ours(sh.tensor(x.numpy())).numpy(), theirs(x).detach().numpy(), atol=1e-5)
