"""How each of PyTorch's OpInfo entries is spelled here. Each function takes PyTorch's arguments."""

import operator
import re

import shaped as sh


class NotShared(Exception):
    """The sample uses an option that `shaped` does not have."""


def refuse(*options):
    if any(option is not None and option is not False for option in options):
        raise NotShared


def reduction(op):
    def call(x, dim=None, keepdim=False, dtype=None):
        refuse(dtype, dim in ((), []))
        return op(x, dim, keepdim)

    return call


def spread(op):
    def call(x, dim=None, unbiased=True, keepdim=False, correction=None):
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        refuse(dim in ((), []))
        return op(x, dim, keepdim, correction=int(unbiased) if correction is None else correction)

    return call


def along(op):
    return lambda x, dim, dtype=None: refuse(dtype) or op(x, dim)


def scaled(op):
    return lambda x, other, alpha=1: op(x, other if alpha == 1 else other * alpha)


def plain_loss(op):
    return lambda x, target, size_average=None, reduce=None, **options: (
        refuse(size_average, reduce) or op(x, target, **options)
    )


def interpolate(
    x,
    size=None,
    scale_factor=None,
    mode="nearest",
    align_corners=None,
    recompute_scale_factor=None,
    antialias=False,
):
    refuse(recompute_scale_factor)
    return sh.interpolate(x, size, scale_factor, mode, bool(align_corners), antialias=antialias)


def avg_pool(op):
    def call(x, *args, divisor_override=None, **options):
        refuse(divisor_override, *args[5:])
        return op(x, *[None if each == () else each for each in args[:5]], **options)

    return call


def adaptive(op, rank=2):
    def call(x, size, return_indices=False):
        refuse(return_indices)
        sizes = size if isinstance(size, tuple | list) else (size,) * rank
        return op(
            x, [own if each is None else each for each, own in zip(sizes, x.shape[-rank:], strict=True)]
        )

    return call


def embedding(weight, x, padding_idx=None, **options):
    refuse(options.get("max_norm"), options.get("scale_grad_by_freq"), options.get("sparse"))
    return sh.embedding(x, weight, padding_idx)


def batch_norm(x, mean, variance, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    refuse(x.shape == (0,))
    running = (None, None) if training else (mean, variance)
    return sh.batch_norm(x, *running, weight, bias, training, eps=eps)


def attention(query, key, value, dropout_p=0.0, **options):
    refuse(dropout_p > 0)
    return sh.scaled_dot_product_attention(query, key, value, **options)


def sizes(arguments):
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


def topk(x, k, dim=-1, largest=True, sorted=True):
    refuse(x.dtype is sh.i64)  # PyTorch leaves the order of ties open.
    return x.topk(k, dim, largest)


def concat(tensors, dim=0):
    refuse(any(x.shape == (0,) for x in tensors))
    return sh.concat(tensors, dim)


def pad(x, widths, mode="constant", value=None):
    return x.pad(widths, mode, value or 0)


def renamed(op, **names):
    """An op whose parameters differ from PyTorch's in name alone."""
    names = {"dim": "axis", "keepdim": "keepdims", **names}
    return lambda *args, **options: op(*args, **{names.get(key, key): each for key, each in options.items()})


def searchsorted(x, values, right=False, side=None, out_int32=False, sorter=None):
    refuse(out_int32, sorter)
    return x.searchsorted(values, right=right or side == "right")


def unique(x, sorted=True, dim=None, **options):
    refuse(not sorted, not x.size)
    return x.unique(axis=dim, **options)


def pinv(x, rtol=None):
    refuse(isinstance(rtol, sh.Tensor))
    return sh.linalg.pinv(x, rtol=rtol)


def solve_triangular(a, b, left=True, **options):
    refuse(not left)
    return sh.linalg.solve_triangular(a, b, **options)


def of_real(op):
    """PyTorch's samples are real, and its complex transforms take them so."""
    return lambda x, *args, **options: op(sh.stack([x, x.zeros_like()], -1), *args, **options)


def stft(x, *args, onesided=None, return_complex=None, **options):
    refuse(onesided is False)
    return sh.fft.stft(x, *args, **options)


# What of an op's results is the same whichever signs it gives its vectors, or is defined by both libraries.
COMPARED = {
    "linalg.eigh": lambda values, vectors: [values, vectors.abs()],
    "linalg.svd": lambda u, s, vh: [u[..., : s.shape[-1]].abs(), s, vh[..., : s.shape[-1], :].abs()],
    "linalg.lstsq": lambda solution, *_: [solution],
}

SAME = """abs neg sign square floor ceil round trunc sqrt rsqrt exp expm1 log log1p sin cos tanh erf sigmoid
isnan isinf isfinite bitwise_not bitwise_and bitwise_or bitwise_xor mul fmod pow minimum maximum eq ne gt ge
tan asin acos atan atan2 sinh cosh asinh acosh atanh log2 log10 lgamma digamma logaddexp outer isclose isin
bitwise_left_shift bitwise_right_shift trace
lt le clamp nan_to_num masked_fill unsqueeze transpose tril triu matmul gather scatter_add select"""
FUNCTIONAL = """relu silu leaky_relu prelu gelu linear conv1d conv2d conv_transpose1d conv_transpose2d
conv3d conv_transpose3d logsigmoid elu mish hardswish grid_sample
layer_norm group_norm rms_norm cross_entropy"""
LINALG = "solve cholesky inv det slogdet qr svd eigh"
LOSSES = "nll_loss mse_loss l1_loss huber_loss smooth_l1_loss kl_div binary_cross_entropy_with_logits"

# The shapes of their results depend on the data.
EAGER_ONLY = ("nonzero", "unique", "bincount")


def is_costly(name):
    """Its samples are large, or slow to make or to compile, so that by default only a few run."""
    return bool(
        re.search(
            r"3d|linalg|fft|stft|searchsorted|unique|nll_loss|grid_sample|cdist|quantile|median|cumprod", name
        )
    )


CASES = {
    **{name: getattr(sh, name) for name in SAME.split()},
    **{f"nn.functional.{name}": getattr(sh, name) for name in FUNCTIONAL.split()},
    **{f"nn.functional.{name}": plain_loss(getattr(sh, name)) for name in LOSSES.split()},
    **{
        name: reduction(getattr(sh, name))
        for name in ("sum", "mean", "prod", "any", "all", "argmax", "argmin", "logsumexp")
    },
    **{name: along(getattr(sh, name)) for name in ("softmax", "log_softmax", "cumsum", "cumprod")},
    **{
        f"nn.functional.interpolate/{mode}": interpolate
        for mode in ("nearest", "linear", "bilinear", "bicubic", "trilinear")
    },
    **{
        f"nn.functional.pad/{mode}": pad
        for mode in ("constant", "reflect", "replicate", "replicate_negative", "circular")
    },
    **{f"linalg.{name}": getattr(sh.linalg, name) for name in LINALG.split()},
    **{f"linalg.{name}": renamed(getattr(sh.linalg, name)) for name in ("norm", "cross")},
    **{name: renamed(getattr(sh, name)) for name in ("median", "quantile", "index_add", "allclose")},
    **{f"fft.{name}": of_real(renamed(getattr(sh.fft, name))) for name in ("fft", "ifft", "irfft")},
    **{
        f"fft.{name}2": of_real(renamed(getattr(sh.fft, name + "2"), dim="axes"))
        for name in ("fft", "ifft", "irfft")
    },
    "fft.rfft": renamed(sh.fft.rfft),
    "fft.rfft2": renamed(sh.fft.rfft2, dim="axes"),
    "stft": stft,
    "linalg.solve_triangular": solve_triangular,
    "linalg.pinv": pinv,
    "linalg.lstsq": lambda a, b, driver=None: sh.linalg.lstsq(a, b),
    "linalg.diagonal": renamed(sh.diagonal, dim1="axis1", dim2="axis2"),
    "linalg.vector_norm": renamed(sh.norm, ord="p"),
    "diag": sh.diag,
    # PyTorch sums integer weights in f64, and its f32 gradient has only three digits for inputs near 10,000.
    "bincount": lambda x, weights=None, **options: refuse(weights) or x.bincount(**options),
    "logcumsumexp": lambda x, dim: refuse(x.dtype is sh.f32) or x.logcumsumexp(dim),
    "cdist": lambda x, other, p=2, compute_mode=None: sh.cdist(x, other, p),
    "searchsorted": searchsorted,
    "unique": unique,
    "meshgrid/variadic_tensors": sh.meshgrid,
    "nn.functional.pixel_shuffle": renamed(sh.pixel_shuffle, upscale_factor="factor"),
    "nn.functional.pixel_unshuffle": renamed(sh.pixel_unshuffle, downscale_factor="factor"),
    "add": scaled(sh.add),
    "sub": scaled(sh.sub),
    "div/no_rounding_mode": sh.div,
    "floor_divide": sh.floor_divide,
    "remainder": sh.rem,
    "reciprocal": sh.recip,
    "__rsub__": lambda x, other: other - x,
    "__rpow__": lambda x, other: other**x,
    "amax": reduction(sh.max),
    "amin": reduction(sh.min),
    "var": spread(sh.var),
    "std": spread(sh.std),
    "where": lambda x, condition, other: sh.where(condition, x, other),
    "sort": lambda x, dim=-1, descending=False, stable=None: x.sort(dim, descending),
    "argsort": lambda x, dim=-1, descending=False, stable=None: x.argsort(dim, descending),
    "topk": topk,
    "reshape": lambda x, *shape: x.reshape_like(sizes(shape)),
    "permute": sh.permute,
    "flatten": lambda x, start_dim=0, end_dim=-1: x.flatten(start_dim, end_dim),
    "unflatten": sh.unflatten,
    "squeeze/multiple": sh.squeeze,
    "expand": lambda x, *shape: x.broadcast_like(sizes(shape)),
    "flip": lambda x, dims: x.flip(dims),
    "roll": lambda x, shifts, dims=None: x.roll(shifts, dims),
    "repeat": lambda x, *counts: x.repeat(*sizes(counts)),
    "repeat_interleave": lambda x, repeats, dim=None, output_size=None: (
        refuse(dim is None, isinstance(repeats, sh.Tensor)) or x.repeat_interleave(repeats, dim)
    ),
    "cat": concat,
    "stack": lambda tensors, dim=0: sh.stack(tensors, dim),
    "split": sh.split,
    "split/list_args": sh.split,
    "chunk": sh.chunk,
    "unbind": lambda x, dim=0: x.unbind(dim),
    "__getitem__": operator.getitem,
    "index_put": lambda x, key, values, accumulate=False: x.index_put(tuple(key), values, accumulate),
    "index_select": lambda x, dim, index: x.select(dim, index.flatten()),
    "scatter": lambda x, dim, index, src, reduce=None: (
        refuse(reduce, not isinstance(src, sh.Tensor)) or x.scatter(dim, index, src)
    ),
    "nonzero": lambda x, as_tuple=False: refuse(as_tuple) or x.nonzero(),
    "einsum": lambda operands, equation: sh.einsum(equation, *operands),
    "nn.functional.one_hot": lambda x, num_classes=-1: refuse(num_classes < 0) or x.one_hot(num_classes),
    "nn.functional.embedding": embedding,
    "nn.functional.normalize": lambda x, p=2.0, dim=1, eps=1e-12: refuse(p <= 0) or x.normalize(p, dim, eps),
    "nn.functional.batch_norm": batch_norm,
    "nn.functional.scaled_dot_product_attention": attention,
    "nn.functional.max_pool1d": sh.max_pool1d,
    "nn.functional.max_pool2d": sh.max_pool2d,
    "nn.functional.max_pool3d": sh.max_pool3d,
    "nn.functional.avg_pool3d": avg_pool(sh.avg_pool3d),
    "nn.functional.adaptive_avg_pool3d": adaptive(sh.adaptive_avg_pool3d, 3),
    "nn.functional.adaptive_max_pool3d": adaptive(sh.adaptive_max_pool3d, 3),
    "_upsample_bilinear2d_aa": lambda x, output_size, align_corners, **scales: (
        refuse(*scales.values())
        or x.interpolate(output_size, None, "bilinear", align_corners, antialias=True)
    ),
    "nn.functional.avg_pool1d": avg_pool(sh.avg_pool1d),
    "nn.functional.avg_pool2d": avg_pool(sh.avg_pool2d),
    "nn.functional.adaptive_avg_pool2d": adaptive(sh.adaptive_avg_pool2d),
    "nn.functional.adaptive_max_pool2d": adaptive(sh.adaptive_max_pool2d),
}
