"""The short-time Fourier transform."""

from __future__ import annotations

import math
from typing import Literal

from shaped.core.device import resolve
from shaped.dtypes import FLOATS, f32, f64
from shaped.functional.annotations import DT, F32ByDefault, Place, TensorOf
from shaped.functional.creation import Chosen, created
from shaped.functional.fft.transforms import rfft
from shaped.graph.checked import checked
from shaped.ops import views
from shaped.ops.elementwise import cast
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    below,
    refusal,
    require_alike,
    require_choice,
    require_rank,
    require_shape,
    require_size,
)
from shaped.shapes.types import TensorType
from shaped.shapes.windows import window_count


def _stft_rule(
    x: TensorType,
    n_fft: Dim,
    hop_length: Dim | None,
    win_length: Dim | None,
    window: TensorType | None,
    center: bool,
    pad_mode: str,
) -> TensorType:
    call = "stft"
    require_alike(call, FLOATS, x, window)
    require_rank(call, x, 1)
    require_size(call, "n_fft", n_fft, 1)
    hop = require_size(call, "hop_length", n_fft // 4 if hop_length is None else hop_length, 1)
    width = n_fft if win_length is None else require_size(call, "win_length", win_length, 1)
    if below(n_fft, width):
        raise refusal(call, f"win_length {width} is more than n_fft {n_fft}", x)
    if window is not None:
        require_shape(call, "the window", window, (width,), x)
    require_choice(call, "pad_mode", pad_mode, "constant", "reflect", "replicate", "circular")
    margin = n_fft // 2 if center else 0
    if pad_mode == "reflect" and below(x.shape[-1], margin + 1):
        raise refusal(call, f"the signal is too short to reflect by {margin}; pass pad_mode='constant'", x)
    frames = window_count(call, x, x.shape[-1], n_fft, hop, margin)
    return TensorType(x.dtype, (*x.shape[:-1], n_fft // 2 + 1, frames, 2))


@checked(_stft_rule)
def stft(
    x: TensorOf[DT],
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: TensorOf[DT] | None = None,
    center: bool = True,
    pad_mode: Literal["constant", "reflect", "replicate", "circular"] = "reflect",
    normalized: bool = False,
) -> TensorOf[DT]:
    """`rfft` of sliding windows: `(..., T)` gives `(..., n_fft // 2 + 1, frames, 2)`.

    They are `hop_length` apart, by default `n_fft // 4`. With `center`, the signal is padded so that frame `i`
    has its middle at `i * hop_length`.

    >>> sh.fft.stft(sh.ones((16000,)), 400, 160, window=sh.fft.hann_window(400)).shape
    (201, 101, 2)
    """
    if center:
        x = x.pad((n_fft // 2, n_fft // 2), pad_mode)
    frames = views.windows(x, x.ndim - 1, n_fft, hop_length or n_fft // 4)
    if window is not None or win_length:
        taper = views.filled(x, 1, (win_length or n_fft,)) if window is None else window
        spare = n_fft - taper.size
        frames = frames * views.pad(taper, [(spare // 2, spare - spare // 2)])
    return rfft(frames, norm="ortho" if normalized else "backward").transpose(-3, -2)


def _hann_window_rule(size: Dim, dtype: Chosen) -> TensorType:
    return created("hann_window", (size,), dtype, False, FLOATS)


@checked(_hann_window_rule)
def hann_window(
    size: int, periodic: bool = True, *, dtype: type[F32ByDefault] | None = None, device: Place = None
) -> TensorOf[F32ByDefault]:
    """The raised cosine that `stft` is usually given. One that is not `periodic` ends at 0 too.

    >>> sh.fft.hann_window(4).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    steps = cast(views.iota(size, resolve(device)), f64)
    values = (steps * (math.pi / (size if periodic else size - 1))).sin().square() if size > 1 else steps + 1
    return cast(values, dtype or f32)
