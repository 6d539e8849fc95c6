"""What PyTorch's OpInfo samples leave out: large inputs, which run as native code, and a few options."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import shaped as sh

MATRIX, ROW, IMAGE, HEADS = (301, 130), (130,), (3, 6, 47, 50), (2, 3, 90, 24)
LABELS = np.random.default_rng(0).integers(0, 130, 301)


def both(name, *arguments, **options):
    return tuple(
        lambda *xs, library=library: getattr(library, name)(*xs, *arguments, **options) for library in (sh, F)
    )


def method(call):
    return call, call


CASES = {
    **{name: (*both(name), MATRIX) for name in ("gelu", "silu", "softplus", "leaky_relu", "normalize")},
    **{
        name: (*both(name), MATRIX, MATRIX)
        for name in ("mse_loss", "huber_loss", "binary_cross_entropy_with_logits")
    },
    "tanh gelu": (*both("gelu", approximate="tanh"), MATRIX),
    "softmax": (*method(lambda x: x.softmax(0) + x.log_softmax(1)), MATRIX),
    "statistics": (*method(lambda x: x.var(0) + x.std(0) + x.logsumexp(0) + x.mean(0)), MATRIX),
    "elementwise": (
        *method(lambda x, y: (x.erf() * y.sigmoid()).clamp(-0.2, 0.3) + x.abs() ** y.tanh()),
        MATRIX,
        ROW,
    ),
    "triangles": (*method(lambda x: x.tril(3) - x.triu(-2)), MATRIX),
    "sort": (*method(lambda x: x.sort(0)[0][:, :5] + x.topk(5)[0]), MATRIX),
    "linear": (*both("linear"), MATRIX, (130, 130), ROW),
    "embedding": (
        lambda w: sh.embedding(sh.tensor(LABELS), w),
        lambda w: F.embedding(torch.tensor(LABELS), w),
        MATRIX,
    ),
    "cross_entropy": (
        lambda x: sh.cross_entropy(
            x, sh.tensor(LABELS), label_smoothing=0.1, ignore_index=3, reduction="sum"
        ),
        lambda x: F.cross_entropy(
            x, torch.tensor(LABELS), label_smoothing=0.1, ignore_index=3, reduction="sum"
        ),
        MATRIX,
    ),
    **{
        f"plain cross_entropy, {how}": (
            lambda x, how=how: sh.cross_entropy(x, sh.tensor(LABELS), ignore_index=3, reduction=how),
            lambda x, how=how: F.cross_entropy(x, torch.tensor(LABELS), ignore_index=3, reduction=how),
            MATRIX,
        )
        for how in ("mean", "none")
    },
    "cumsum": (*method(lambda x: x.cumsum(1) + x.cumsum(3)), IMAGE),
    "transposed copy": (*method(lambda x: x.transpose(0, 1).flatten()), (301, 450)),
    "layer_norm": (
        lambda x, w, b: sh.layer_norm(x, ROW, w, b),
        lambda x, w, b: F.layer_norm(x, ROW, w, b),
        MATRIX,
        ROW,
        ROW,
    ),
    "group_norm": (*both("group_norm", 2), IMAGE),
    "batch_norm": (*both("batch_norm", None, None, training=True), IMAGE),
    "attention": (*both("scaled_dot_product_attention", is_causal=True), HEADS, HEADS, HEADS),
    "conv2d": (*both("conv2d", stride=2, padding=1, groups=2), IMAGE, (8, 3, 3, 3), (8,)),
    "conv_transpose2d": (*both("conv_transpose2d", stride=2), IMAGE, (6, 4, 3, 3)),
    "max_pool2d": (*both("max_pool2d", 3, 2, 1), IMAGE),
    "min_pool2d": (
        lambda x: x.min_pool2d(2, ceil_mode=True),
        lambda x: -F.max_pool2d(-x, 2, ceil_mode=True),
        IMAGE,
    ),
    "avg_pool2d": (*both("avg_pool2d", 3, 2, 1, count_include_pad=False), IMAGE),
    "adaptive_avg_pool2d": (*both("adaptive_avg_pool2d", 7), IMAGE),
    "global pools": (
        lambda x: x.global_avg_pool2d() + x.global_max_pool2d() * x.global_min_pool2d(),
        lambda x: x.mean((2, 3)) + x.amax((2, 3)) * x.amin((2, 3)),
        IMAGE,
    ),
    "nearest": (*both("interpolate", scale_factor=2), IMAGE),
    "uneven nearest": (*both("interpolate", (33, 71)), IMAGE),
    "bilinear": (*both("interpolate", (60, 31), mode="bilinear"), IMAGE),
}


@pytest.mark.parametrize("name", CASES)
def test_large_eager_calls(name):
    ours, theirs, *shapes = CASES[name]
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    inputs = [sh.tensor(x, requires_grad=True) for x in arrays]
    references = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    out, expected = ours(*inputs), theirs(*references)
    seed = random.normal(size=out.shape)
    grads = (out * sh.tensor(seed, sh.f32)).sum().backward()
    slopes = torch.autograd.grad(expected, references, torch.tensor(seed))
    for got, wanted in zip([out, *(grads[x] for x in inputs)], [expected.detach(), *slopes], strict=True):
        np.testing.assert_allclose(
            got.numpy(), wanted.numpy(), rtol=1e-4, atol=2e-5 * wanted.abs().max().item()
        )


def test_batch_norm_moves_its_running_statistics(run):
    array = np.random.default_rng(0).normal(2, 3, (5, 3, 4))
    ours = [sh.nn.Buffer(sh.ones((3,), sh.f64)) for _ in "ab"]
    theirs = [torch.ones(3, dtype=torch.float64) for _ in "ab"]
    run(lambda x: x.batch_norm(*ours, training=True, momentum=0.3), sh.tensor(array, requires_grad=True))
    F.batch_norm(torch.tensor(array), *theirs, training=True, momentum=0.3)
    np.testing.assert_allclose([x.numpy() for x in ours], [x.numpy() for x in theirs])


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("shape", [(40, 12), (9, 12, 1, 1), (5, 12, 37, 41)])
@pytest.mark.parametrize("name", ["batch_norm", "group_norm"])
def test_norms_of_samples_whose_means_lie_far_from_zero_and_apart(run, name, shape, affine):
    random, ones = np.random.default_rng(0), (1,) * (len(shape) - 2)
    x = random.normal(size=shape) + random.normal(300, 5, shape[:2] + ones)
    arrays = [each.astype(np.float32) for each in (x, *random.normal(size=(2 * affine, 12)))]
    mix = random.normal(size=shape).astype(np.float32)
    first, options = ((None, None), {"training": True}) if name == "batch_norm" else ((2,), {})

    def ours(x, *rest):
        out = getattr(sh, name)(x, *first, *rest, **options)
        gradients = (out * sh.tensor(mix)).sum().backward()
        return [out.detach(), *[gradients[each] for each in (x, *rest)]]

    x, *rest = theirs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    out = getattr(F, name)(x, *first, *rest, **options)
    wanted = [out.detach(), *torch.autograd.grad(out, theirs, torch.tensor(mix, dtype=torch.float64))]
    found = run(ours, *[sh.tensor(each, requires_grad=True) for each in arrays])
    for mine, exact in zip(found, wanted, strict=True):
        np.testing.assert_allclose(mine.numpy(), exact, atol=1e-4 * exact.abs().max().item())


def test_cross_entropy_with_the_classes_last():
    logits = np.random.default_rng(0).normal(size=(2, 3, 5))
    labels = np.array([[0, 4, -100], [2, 2, 1]])
    expected = F.cross_entropy(torch.tensor(logits).transpose(1, 2), torch.tensor(labels)).item()
    assert sh.cross_entropy(sh.tensor(logits), sh.tensor(labels, sh.i8), axis=-1).item() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("rows", [0, 3, 40])
@pytest.mark.parametrize(("dtype", "kind"), [(sh.f64, sh.u8), (sh.bf16, sh.i8)])
def test_labels_and_their_one_hot_form_have_the_same_derivatives(rows, dtype, kind):
    random = np.random.default_rng(0)
    x, labels = (
        sh.tensor(random.normal(size=(rows, 300)), dtype),
        sh.tensor(random.integers(0, 128, rows), kind),
    )

    def derivatives(target):
        slope = sh.grad(lambda x: sh.cross_entropy(x, target, reduction="sum"))
        return sh.stack([slope(x), sh.grad(lambda x: slope(x).square().sum())(x)]).to_dtype(sh.f64).numpy()

    wanted = derivatives(labels.one_hot(300, dtype))
    np.testing.assert_allclose(derivatives(labels), wanted, atol=1e-12 if dtype is sh.f64 else 1e-2)


@pytest.mark.parametrize("dtype", [sh.f16, sh.f32, sh.f64, sh.i8, sh.u32, sh.i64, sh.boolean])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_with_nan_greatest(dtype, descending):
    values = [0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan, -np.nan]
    x = sh.tensor(np.random.default_rng(0).choice(values, (3, 700))).to_dtype(dtype)
    expected = torch.tensor(x.numpy().astype(float)).argsort(dim=1, descending=descending, stable=True)
    assert x.argsort(1, descending).tolist() == expected.tolist()
    for k in (0, 1, 9, 300):
        assert x.transpose().topk(k, 0, descending)[1].tolist() == expected[:, :k].T.tolist()


@pytest.mark.parametrize("k", [1, 5, 15])
def test_topk_of_a_long_axis_that_is_mostly_masked(run, k):
    random = np.random.default_rng(k)
    array = np.where(random.random((20, 1001)) < 0.008, random.integers(0, 5, (20, 1001)), -np.inf)
    expected = np.argsort(-array, kind="stable")[:, :k]
    assert run(lambda x: x.topk(k)[1], sh.tensor(array)).tolist() == expected.tolist()
