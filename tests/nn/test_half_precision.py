import pytest

import shaped as sh
from shaped import nn


@pytest.mark.parametrize(
    ("source", "large", "target"),
    [(sh.f32, -1e5, sh.f16), (sh.bf16, 2.0**17, sh.f16), (sh.f64, 1e39, sh.f32)],
)
def test_a_value_out_of_range_is_neither_loaded_nor_converted(source, large, target):
    wide, narrow = nn.PReLU(2).to_dtype(source), nn.PReLU(2).to_dtype(target)
    wide.weight.assign(sh.tensor([large, 1.0], dtype=source))
    for call in (lambda: narrow.load_state_dict(wide.state_dict()), lambda: wide.to_dtype(target)):
        with pytest.raises(sh.StateError) as raised:
            call()
        assert raised.value.faults == [f"weight holds {large:g}, which is too large for {target}"]
    assert (narrow.weight.tolist(), wide.weight.dtype) == ([0.25, 0.25], source)


def test_an_infinity_that_was_there_loads():
    layer = nn.PReLU().to_dtype(sh.f16)
    layer.load_state_dict({"weight": sh.tensor([float("-inf")])})
    assert layer.weight.item() == float("-inf")


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16])
def test_running_statistics_neither_overflow_nor_stall(dtype, mode):
    layer = nn.BatchNorm1d(1, momentum=0.01).to_dtype(dtype)
    x = sh.tensor([[100.0 + 412], [100.0 - 412]], dtype=dtype)
    step = mode(lambda: layer(x))
    for _ in range(300):
        step()
    reached = 1 - 0.99**300
    assert layer.running_mean.item() == pytest.approx(100 * reached, rel=1e-4)
    assert layer.running_var.item() == pytest.approx(2 * 412**2 * reached, rel=1e-4)
    layer.eval()
    out = step()
    assert out.dtype is dtype
    assert out[0].item() == pytest.approx((512 - 100 * reached) / (2 * 412**2 * reached) ** 0.5, rel=1e-2)


def test_statistics_in_half_precision_are_not_trained():
    mean, variance = nn.Buffer(sh.zeros((1,), sh.f16)), nn.Buffer(sh.ones((1,), sh.f16))
    with pytest.raises(sh.DTypeError, match="full_precision=True"):
        sh.batch_norm(sh.ones((2, 1), sh.f16), mean, variance, training=True)


def test_an_average_that_is_converted_later_does_not_stall(mode):
    model = nn.PReLU(init=1.0)
    average = nn.EMA(model)
    average.module.to_dtype(sh.bf16)
    model.weight.assign(sh.tensor([2.0]))
    update = mode(lambda: average.update())
    for _ in range(300):
        update()
    assert average.module.weight.item() == pytest.approx(2 - 0.999**300, rel=4e-3)
