"""A small call of nearly every differentiable op: a function, then the shapes of its float arguments."""

import math
from inspect import signature

import shaped as sh
from shaped.functional.custom import _primitives

LABELS = sh.tensor([2, 0, 2])
INDEX = sh.tensor([[0, 3], [1, 1], [2, 0]])
GENERATOR = sh.Generator()
MATRIX, ROW, IMAGE = (3, 4), (4,), (2, 2, 5, 4)

UNARY = """leaky_relu gelu silu softplus softmax log_softmax logsumexp sum mean prod var std max min normalize
standardize nan_to_num flip tril triu transpose"""
BINARY = """add sub mul div rem fmod minimum maximum mse_loss rmse_loss l1_loss huber_loss smooth_l1_loss
binary_cross_entropy_with_logits cross_entropy"""
SQUARE = (3, 3)


def definite(a):
    return a @ a.transpose() + (a[0].ones_like() * 3).diag()


# Every differentiable primitive of one tensor is tested without being named here.
ELEMENTWISE = [
    name
    for name, op in _primitives().items()
    if op.elementwise
    and callable(op.derivative)
    and list(signature(getattr(sh, name, definite)).parameters) == ["x"]
]
DOMAINS = (lambda x: x, lambda x: x.tanh() * 0.9, lambda x: x * x + 0.5, lambda x: x * x + 1.5)


def within_domain(op):
    probe = sh.tensor([-2.0, 0.0, math.pi / 2], sh.f64)
    domain = next(each for each in DOMAINS if op(each(probe)).abs().max() < 100)
    return lambda x: op(domain(x))


PROGRAMS = {
    **{name: (getattr(sh, name), MATRIX) for name in UNARY.split()},
    **{name: (within_domain(getattr(sh, name)), MATRIX) for name in ELEMENTWISE},
    **{name: (getattr(sh, name), MATRIX, MATRIX) for name in BINARY.split()},
    "broadcast": (lambda x, y, z: x * y / z, MATRIX, ROW, (3, 1)),
    "pow": (lambda x, y: (x * x + 0.5) ** y + x**3 + x**-2 + 2**y, MATRIX, ROW),
    "where": (lambda x, y: sh.where(x > y, x, y * y), MATRIX, ROW),
    "clamp": (lambda x, low, high: x.clamp(low - 0.5, high + 0.5), MATRIX, ROW, ROW),
    "prelu": (sh.prelu, MATRIX, ROW),
    "tanh gelu": (lambda x: x.gelu("tanh"), MATRIX),
    "prod at zeros": (lambda x: x.tril(1).prod(1), MATRIX),
    "cumsum": (lambda x: x.cumsum(1), MATRIX),
    "sort": (lambda x: x.sort()[0][:, :2] + x.topk(2)[0], MATRIX),
    "slices": (lambda x: x[::-2, None, 1:], MATRIX),
    "index": (lambda x: x[LABELS, 1:], MATRIX),
    "index_put": (lambda x, y: x.index_put((slice(1, None), [3, 0]), y), MATRIX, (2, 2)),
    "repeated writes": (lambda x, y: x.index_put(LABELS, y), MATRIX, MATRIX),
    "gather": (lambda x: x.gather(1, INDEX), MATRIX),
    "scatter_add": (lambda x, y: x.scatter_add(1, INDEX, y), MATRIX, (3, 2)),
    "embedding": (lambda weight: sh.embedding(LABELS, weight), MATRIX),
    "joining": (lambda x, y: sh.stack(sh.concat([x, y], 1).chunk(2, 1)), MATRIX, (3, 2)),
    "repeats": (lambda x: x.repeat(2, 1).repeat_interleave(2, 1).roll(3), MATRIX),
    "pads": (
        lambda x: x.pad((2, 1), "reflect").pad((0, 0, 1, 2), "replicate").pad((1, -1), "circular"),
        MATRIX,
    ),
    "matmul": (sh.matmul, (2, 1, 3, 4), (3, 4, 2)),
    "linear": (sh.linear, (2, 3, 4), (5, 4), (5,)),
    "einsum": (lambda x, y: sh.einsum("iij,kj->ki", x, y), (2, 2, 4), MATRIX),
    "conv1d": (lambda x, w, b: x.conv1d(w, b, padding="same"), (2, 3, 5), (4, 3, 2), ROW),
    "conv2d": (lambda x, w, b: x.conv2d(w, b, (2, 1), 1, (1, 2), 2), IMAGE, (4, 1, 3, 2), ROW),
    "conv_transpose2d": (lambda x, w: x.conv_transpose2d(w, None, 2, 1, 1), IMAGE, (2, 3, 3, 2)),
    "max_pool2d": (lambda x: x.max_pool2d(3, 2, 1, ceil_mode=True), IMAGE),
    "min_pool2d": (lambda x: x.min_pool2d(2) + x.global_min_pool2d()[..., None, None], IMAGE),
    "avg_pool2d": (lambda x: x.avg_pool2d(3, 2, 1, True, False), IMAGE),
    "adaptive pools": (lambda x: x.adaptive_avg_pool2d(3) * x.adaptive_max_pool2d(3), IMAGE),
    "interpolate": (lambda x: x.interpolate((7, 3)) * x.interpolate((7, 3), mode="bilinear"), IMAGE),
    "layer_norm": (lambda x, w, b: x.layer_norm(4, w, b), MATRIX, ROW, ROW),
    "rms_norm": (lambda x, w: x.rms_norm(4, w), MATRIX, ROW),
    "group_norm": (lambda x, w, b: x.group_norm(2, w, b), (2, 4, 3), ROW, ROW),
    "batch_norm": (lambda x, w, b: x.batch_norm(None, None, w, b, True), (2, 4, 3), ROW, ROW),
    "attention": (
        lambda *xs: sh.scaled_dot_product_attention(*xs, is_causal=True),
        (2, 3, 4),
        (5, 4),
        (5, 2),
        (3, 5),
    ),
    "labels": (lambda x, w: sh.cross_entropy(x, LABELS, weight=w.exp(), label_smoothing=0.2), MATRIX, ROW),
    "kl_div": (lambda x, y: sh.kl_div(x, y.exp()) + sh.kl_div(x, y, log_target=True), MATRIX, MATRIX),
    "atan2": (sh.atan2, MATRIX, ROW),
    "logaddexp": (sh.logaddexp, MATRIX, ROW),
    "gates": (lambda x: x.logsigmoid() * x.elu(0.5) + x.mish() * (x * 3).hardswish(), MATRIX),
    "running": (lambda x: x.tril(1).cumprod(1) + x.logcumsumexp(0), MATRIX),
    "quantiles": (lambda x: x.median(1).values + x.quantile(0.4, 1), MATRIX),
    "searchsorted": (lambda x, y: y * x.sort().values.searchsorted(y).to_dtype(y.dtype), ROW, MATRIX),
    "segments": (
        lambda x: (
            x.segment_softmax(LABELS, 4) * (x.segment_max(LABELS, 3) + x.segment_mean(LABELS, 3))[LABELS]
        ),
        MATRIX,
    ),
    "index_add": (lambda x, y: x.index_add(0, LABELS, y), MATRIX, MATRIX),
    "grid_sample": (lambda x, grid: x.grid_sample(grid), IMAGE, (2, 1, 3, 2)),
    "bicubic": (lambda x: x.interpolate((3, 6), mode="bicubic", antialias=True), IMAGE),
    "nll_loss": (lambda x, w: x.nll_loss(LABELS, weight=w.exp()), MATRIX, ROW),
    "distances": (
        lambda x, y: sh.cdist(x, y).diag() * sh.cross(x[:, 0], x[:, 1]) + y.norm(3),
        MATRIX,
        MATRIX,
    ),
    "solve": (lambda a, b: sh.linalg.solve(definite(a) + a, b), SQUARE, (2, 3, 2)),
    "cholesky": (lambda a, b: sh.linalg.cholesky_solve(b, sh.linalg.cholesky(definite(a))), SQUARE, (3,)),
    "determinants": (
        lambda a: sh.linalg.det(a) + sh.linalg.slogdet(a)[1] * sh.linalg.inv(definite(a)).trace(),
        (4, 4),
    ),
    "qr": (lambda a: sh.linalg.qr(a).Q.square() @ sh.linalg.qr(a).R.square(), MATRIX),
    "eigh": (lambda a: (e := sh.linalg.eigh(a + a.transpose()))[1].square() * e[0], SQUARE),
    "svd": (lambda a: ((d := sh.linalg.svd(a, False)).U.square() * d.S) @ d.Vh.square(), MATRIX),
    "lstsq": (lambda a, b: sh.linalg.lstsq(a, b).solution, MATRIX, (3,)),
    "fft": (lambda x: sh.fft.irfft2(sh.fft.fft(sh.fft.rfft(x, 5), 4, 0, "ortho") * 0.5, (3, 6)), MATRIX),
    "stft": (lambda x, window: sh.fft.stft(x, 4, 2, window=window), (9,), ROW),
    "dropout": (lambda x: GENERATOR.seed(0) or x.dropout(generator=GENERATOR), MATRIX),
}
