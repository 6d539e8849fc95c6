"""PyTorch's own samples of each op, on the GPU. SHAPED_ALL_SAMPLES=1 runs and compiles them all."""

import pytest
import torch

import shaped as sh
from tests.functional.test_opinfo import CASES, EAGER_ONLY, EVERYTHING, TOLERANCES, agreeing, is_costly

NAMES = [name for name in CASES if EVERYTHING or not is_costly(name)]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", NAMES)
def test_eager(name):
    assert sum(agreeing(name, dtype, lambda function: function, 3, "cuda") for dtype in TOLERANCES)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in EAGER_ONLY])
def test_compiled(name):
    assert any(
        agreeing(name, dtype, sh.jit, 1, "cuda") for dtype in (torch.float32, torch.int64, torch.float64)
    )
