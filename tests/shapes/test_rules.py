"""A rule's result over symbolic dims is what the op gives once they have values."""

import itertools

import pytest

import shaped as sh
from shaped.shapes import rules
from shaped.shapes.dims import DYNAMIC, substitute, variable

N, T = variable("N"), variable("T")
IMAGE = (N, 4, T + 4, 2 * T + 3)

# A function of the library, which is `rules` or `shaped`, and of tensors; then the tensors' shapes.
CASES = [
    (lambda m, x, y: m.add(x, y), (N, 1, T), (1, 3, T)),
    (lambda m, x, y: m.matmul(x, y), (N, 1, T, 3), (2, 3, N)),
    (lambda m, x: m.sum(x, (0, -1), True), (N, T, 3)),
    (lambda m, x: m.reshape_like(x, (-1, 2)), (N, T, 4)),
    (lambda m, x: m.unflatten(m.flatten(x), 0, (-1, 3)), (N, T, 3)),
    (
        lambda m, x: m.index(x, (slice(1, None), None, slice(None, None, 2), slice(-2, None, -1))),
        (N, T, T + 1),
    ),
    (lambda m, x, y: m.concat([x, y, x], 1), (N, T), (N, 2)),
    (lambda m, x: m.stack([x, x], -1), (N, T)),
    (lambda m, x: m.chunk(x, 3, -1)[2], (N, 3 * T)),
    (lambda m, x: m.unbind(x, 1)[1], (N, 2, T)),
    (lambda m, x: m.split(x, 2, 1)[2], (N, 5)),
    (lambda m, x: m.topk(x, 1, 0)[1], (N, T)),
    (lambda m, x: m.pad(m.repeat(x, 2, 1, 3), (1, -1, 2, 0)), (N, T)),
    (lambda m, x: m.rearrange(x, "n (h k) ... -> h (... n) k", h=2), (N, 2 * T, 3)),
    (lambda m, x, y: m.einsum("...ij,jk->k...i", x, y), (2, N, T), (T, N + 1)),
    (lambda m, x, w: m.conv2d(x, w, None, (2, 3), 1, 2, 2), IMAGE, (6, 2, 3, 2)),
    (lambda m, x, w: m.conv2d(x, w, padding="same"), IMAGE, (N, 4, 2, 3)),
    (lambda m, x, w: m.conv_transpose2d(x, w, None, 2, 1, 1), IMAGE, (4, N, 3, 3)),
    (lambda m, x: m.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    (lambda m, x: m.max_pool2d(x, 2, 2, 1, ceil_mode=True), IMAGE),
    (lambda m, x: m.avg_pool2d(x, 1, 3, ceil_mode=True), IMAGE),
    (lambda m, x: m.avg_pool2d(x, 2), IMAGE),
    (lambda m, x: m.interpolate(x, scale_factor=(2, 1.5)), IMAGE),
    (lambda m, x: m.global_max_pool2d(m.group_norm(x, 2)), IMAGE),
    (lambda m, q, k: m.scaled_dot_product_attention(q, k, k, enable_gqa=True), (N, 4, T, 2), (N, 2, N, 2)),
    (lambda m, x: m.cross_entropy(x, x, reduction="none", axis=-1), (N, T, 3)),
]


@pytest.mark.parametrize("case", CASES)
def test_symbols_then_values(case):
    call, *shapes = case
    symbolic = call(rules, *[sh.TensorType(sh.f32, shape) for shape in shapes])
    for n, t in itertools.product([1, 2, 3], [1, 2, 5, 6]):

        def valued(shape, values={"N": n, "T": t}):  # noqa: B006
            return tuple(substitute(dim, lambda each: values[each.name]) for dim in shape)

        out = call(sh, *[sh.ones(valued(shape)) for shape in shapes])
        assert (out.dtype, out.shape) == (symbolic.dtype, valued(symbolic.shape))


@pytest.mark.parametrize(
    "case", [case for case in CASES if not {"split", "unbind"} & set(case[0].__code__.co_names)]
)
def test_dynamic_dims_are_never_refused(case):
    call, *shapes = case
    assert call(rules, *[sh.TensorType(sh.f32, (DYNAMIC,) * len(shape)) for shape in shapes]).shape
