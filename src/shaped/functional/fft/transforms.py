"""Fourier transforms. A complex tensor has a last axis of size 2, which `axis` does not count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.threads import get_num_threads
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, RuleShape, TensorOf
from shaped.graph.checked import planned
from shaped.ops import views
from shaped.ops.hosted import on_host, scipy
from shaped.ops.views import Sizes
from shaped.shapes.dims import Dim, differ
from shaped.shapes.requirements import many_axes, refusal, require_choice, require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType
from shaped.shapes.windows import per_axis

Norm: TypeAlias = Literal["backward", "ortho", "forward"]

# A transform's adjoint is its inverse, with the scaling on the other side.
_ADJOINT = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_INVERSE = {"fftn": "ifftn", "ifftn": "fftn", "rfftn": "irfftn", "irfftn": "rfftn"}
THREADED_FROM = 1 << 16


def _spectrum(x: TensorType, kind: str, axes: Sizes, sizes: RuleShape, norm: str) -> TensorType:
    shape = list(x.shape if kind == "rfftn" else x.shape[:-1])
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size // 2 + 1 if kind == "rfftn" and axis == axes[-1] else size
    return TensorType(x.dtype, tuple(shape) if kind == "irfftn" else (*shape, 2))


def _kernel(x: Array, kind: str, axes: Sizes, sizes: Sizes, norm: str) -> Array:
    dtype, workers = x.dtype, get_num_threads() if x.size >= THREADED_FROM else 1
    if kind != "rfftn":
        x = (x if x.strides[-1] == x.itemsize else x.copy()).view(f"c{2 * x.itemsize}")[..., 0]
    out = getattr(scipy("fft"), kind)(x, sizes, axes, norm, workers=workers)
    return out if kind == "irfftn" else out[..., None].view(dtype)


def _mirrored(spectrum: AnyTensor, axis: int, size: int, weight: float) -> AnyTensor:
    """Half a spectrum, with a weight on each frequency that also stands for its mirror image."""
    bins = views.iota(spectrum.shape[axis], spectrum.device)
    is_single = views.reshape(
        (bins == 0) | (bins * 2 == size), (bins.size, *[1] * (spectrum.ndim - axis - 1))
    )
    return is_single.where(spectrum, spectrum * weight)


def _derivative(
    grad: AnyTensor, out: AnyTensor, x: AnyTensor, kind: str, axes: Sizes, sizes: Sizes, norm: str
) -> AnyTensor:
    if kind == "rfftn":
        grad = _mirrored(grad, axes[-1], sizes[-1], 0.5)
    whole = apply(FFT, (grad,), _INVERSE[kind], axes, sizes, _ADJOINT[norm])
    if kind == "irfftn":
        whole = _mirrored(whole, axes[-1], sizes[-1], 2)
    return views.pad(whole, [(0, own - size) for own, size in zip(x.shape, whole.shape, strict=True)])


FFT: Op = Op(
    "fft",
    _spectrum,
    on_host(_kernel),
    derivative=_derivative,
    sized=(2,),
    batch=lambda inputs, _, kind, axes, *rest: apply(
        FFT, tuple(inputs), kind, tuple([axis + 1 for axis in axes]), *rest
    ),
)


def _settings(
    call: str, x: TensorType, sizes: Any, axes: Any, norm: str
) -> tuple[str, Sizes, RuleShape, str]:
    """The primitive's parameters for a call."""
    kind, count = call.rstrip("2") + "n", len(axes) if isinstance(axes, tuple | list) and axes else 1
    require_tensor(call, x, FLOATS)
    require_choice(call, "norm", norm, *_ADJOINT)
    if kind != "rfftn" and (len(x.shape) <= count or differ(x.shape[-1], 2)):
        raise refusal(
            call, "it needs a last axis of 2, for the real and imaginary parts; rfft takes a real signal", x
        )
    signal = x if kind == "rfftn" else TensorType(x.dtype, x.shape[:-1])
    chosen = many_axes(call, signal, per_axis(call, "the axes", axes, count, -len(signal.shape)))
    if sizes is None:
        sizes = [x.shape[axis] for axis in chosen]
        sizes[-1] = 2 * (sizes[-1] - 1) if kind == "irfftn" else sizes[-1]
    return kind, chosen, per_axis(call, "the length", sizes, count), norm


def _one(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType, n: Dim | None, axis: Dim, norm: str) -> TensorType:
        return _spectrum(x, *_settings(call, x, n, axis, norm))

    return rule


def _two(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType, s: RuleShape | None, axes: RuleShape, norm: str) -> TensorType:
        return _spectrum(x, *_settings(call, x, s, axes, norm))

    return rule


_planned = planned(_settings)


def _transformed(call: str, x: AnyTensor, *arguments: Any) -> AnyTensor:
    return apply(FFT, (x,), *_planned(call, x, *arguments))


@shape_rule(_one("fft"))
def fft(x: TensorOf[DT], n: int | None = None, axis: int = -1, norm: Norm = "backward") -> TensorOf[DT]:
    """The discrete Fourier transform of `(..., N, 2)`, cut or padded with zeros to `n` points.

    >>> sh.fft.fft(sh.tensor([[1.0, 0.0], [2.0, 0.0]])).tolist()
    [[3.0, 0.0], [-1.0, 0.0]]
    """
    return _transformed("fft", x, n, axis, norm)


@shape_rule(_one("ifft"))
def ifft(x: TensorOf[DT], n: int | None = None, axis: int = -1, norm: Norm = "backward") -> TensorOf[DT]:
    """The inverse of `fft`. `norm` says which of the two divides by `N`, or that both divide by its root.

    >>> sh.fft.ifft(sh.tensor([[3.0, 0.0], [-1.0, 0.0]]))[:, 0].tolist()
    [1.0, 2.0]
    """
    return _transformed("ifft", x, n, axis, norm)


@shape_rule(_one("rfft"))
def rfft(x: TensorOf[DT], n: int | None = None, axis: int = -1, norm: Norm = "backward") -> TensorOf[DT]:
    """The frequencies from 0 up of a real signal: `(..., N)` gives `(..., N // 2 + 1, 2)`.

    >>> sh.fft.rfft(sh.ones((8, 400))).shape
    (8, 201, 2)
    """
    return _transformed("rfft", x, n, axis, norm)


@shape_rule(_one("irfft"))
def irfft(x: TensorOf[DT], n: int | None = None, axis: int = -1, norm: Norm = "backward") -> TensorOf[DT]:
    """The inverse of `rfft`: `(..., F, 2)` gives `(..., n)`. Give `n` if it is odd; by default it is `2 * (F - 1)`.

    >>> sh.fft.irfft(sh.ones((8, 201, 2))).shape
    (8, 400)
    """
    return _transformed("irfft", x, n, axis, norm)


@shape_rule(_two("fft2"))
def fft2(
    x: TensorOf[DT], s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: Norm = "backward"
) -> TensorOf[DT]:
    """`fft` along two axes, with sizes `s`.

    >>> sh.fft.fft2(sh.ones((4, 6, 2))).shape
    (4, 6, 2)
    """
    return _transformed("fft2", x, s, axes, norm)


@shape_rule(_two("ifft2"))
def ifft2(
    x: TensorOf[DT], s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: Norm = "backward"
) -> TensorOf[DT]:
    """The inverse of `fft2`.

    >>> sh.fft.ifft2(sh.ones((4, 6, 2))).shape
    (4, 6, 2)
    """
    return _transformed("ifft2", x, s, axes, norm)


@shape_rule(_two("rfft2"))
def rfft2(
    x: TensorOf[DT], s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: Norm = "backward"
) -> TensorOf[DT]:
    """`fft2` of a real image: `(..., H, W)` gives `(..., H, W // 2 + 1, 2)`.

    >>> sh.fft.rfft2(sh.ones((4, 6))).shape
    (4, 4, 2)
    """
    return _transformed("rfft2", x, s, axes, norm)


@shape_rule(_two("irfft2"))
def irfft2(
    x: TensorOf[DT], s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: Norm = "backward"
) -> TensorOf[DT]:
    """The inverse of `rfft2`. Give `s` if the width is odd.

    >>> sh.fft.irfft2(sh.ones((4, 4, 2))).shape
    (4, 6)
    """
    return _transformed("irfft2", x, s, axes, norm)
