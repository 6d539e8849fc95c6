"""The CPU's eager results are the oracle."""

import numpy as np

import shaped as sh


def assert_same(function, *inputs, mode=sh.jit, tolerance=0.0):
    """`function` of CPU tensors gives one tensor or several; on the GPU it must give the same."""
    expected, found = function(*inputs), mode(function)(*[each.to("cuda") for each in inputs])
    if isinstance(expected, sh.Tensor):
        expected, found = [expected], [found]
    for position, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        assert (got.device.name, got.dtype, got.shape) == ("cuda", wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "float":
            np.testing.assert_array_equal(got.numpy(), wanted.numpy(), f"result {position}")
            continue
        got, wanted = (each.numpy().astype(np.float64) for each in (got, wanted))
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=f"result {position}")


def whole_numbers(shape, dtype=sh.f32, seed=0):
    """Small enough that sums and products are exact in any order, so one wrong term shows."""
    return sh.tensor(np.random.default_rng([seed, *shape]).integers(-3, 4, shape)).to_dtype(dtype)
