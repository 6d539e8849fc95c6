"""Weights as small integers, in groups along each row that share one scale.

Codes are i8 of `(rows, groups, bytes)` and scales are bf16 of `(rows, groups)`. An element is its code times its
group's scale. With 4 bits, byte `j` has element `j` of its group, plus 8, in its low half, and element
`j + bytes` in its high half.
"""

from shaped.core.sizes import at_most
from shaped.core.value import AnyTensor
from shaped.dtypes import bf16, f32, i8, i32
from shaped.functional.creation import tensor
from shaped.graph.composite import fused
from shaped.ops import reduction, views
from shaped.ops.contraction import contract
from shaped.ops.elementwise import cast
from shaped.ops.repeating import again

# With more rows of input than this, decoding the weight once for a tiled product is quicker.
MOST_FUSED_ROWS = 3

# The codes that are tried for the largest element of a group. Clipping it a little often suits the others.
_PEAKS = {4: (-8.0, -7.0, -7.3, -7.6, -8.3, -8.6, -9.0, 7.0, 7.4), 8: (127.0, 126.0, 125.0, 124.0)}


@fused(work=lambda groups, bits: groups.size * len(_PEAKS[bits]))
def best_scales(groups: AnyTensor, bits: int) -> AnyTensor:
    """For `(count, group size)`, the scales `(count,)` with the least squared error among a few."""
    groups = cast(groups, f32)
    high, low = groups.max(-1, keepdims=True), groups.min(-1, keepdims=True)
    peak = (high >= -low).where(high, low)
    # Errors are measured against the peak, so that their squares neither overflow nor vanish.
    unit = (groups / (peak == 0).where(1, peak))[:, None, :]
    tried = tensor(_PEAKS[bits], f32, device=groups.device)[None, :, None]
    codes = _rounded(unit * tried, bits)
    fit, norm = (codes * unit).sum(-1), (_rounded(unit * tried, bits).square()).sum(-1).maximum(1)
    best = (fit * fit / norm).argmax(-1, keepdims=True)
    return cast((fit / norm).gather(1, best) * peak, bf16)[:, 0]


@fused()
def codes_of(groups: AnyTensor, scales: AnyTensor, bits: int) -> AnyTensor:
    """The nearest codes `(count, bytes)` for `(count, group size)`."""
    steps = cast(scales, f32)[:, None]
    codes = _rounded(cast(groups, f32) / (steps == 0).where(1, steps), bits)
    if bits == 4:
        low, high = codes.chunk(2, -1)
        codes = high * 16 + low + 8
    return cast(codes, i8)


def _rounded(x: AnyTensor, bits: int) -> AnyTensor:
    return x.round().clamp(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _parts(codes: AnyTensor, bits: int) -> list[tuple[AnyTensor, int]]:
    """The codes of each part of a byte as f32, and the factor by which those are too large."""
    if bits == 8:
        return [(cast(codes, f32), 1)]
    wide = cast(codes, i32)
    return [(cast(wide & 15, f32) - 8, 1), (cast(wide & -16, f32), 16)]


def _spread(scales: AnyTensor, shape: tuple[int, ...]) -> AnyTensor:
    """Broadcast before they are widened, or else the compiler would store the widened scales."""
    return cast(views.broadcast(views.reshape(scales, (*scales.shape, 1)), shape), f32)


@fused()
def decoded(codes: AnyTensor, scales: AnyTensor, bits: int, width: int) -> AnyTensor:
    """f32 of `(..., width)`."""
    parts = [part * (1 / excess) * _spread(scales, codes.shape) for part, excess in _parts(codes, bits)]
    whole = parts[0] if bits == 8 else views.concat(parts, codes.ndim - 1)
    return whole.flatten(-2)[..., :width]


def _input_gradient(
    grad: AnyTensor, out: AnyTensor, x: AnyTensor, codes: AnyTensor, scales: AnyTensor, bits: int
) -> AnyTensor:
    return _transposed_product(grad, codes, scales, bits, x.shape[1])


@fused()
def _transposed_product(
    grad: AnyTensor, codes: AnyTensor, scales: AnyTensor, bits: int, width: int
) -> AnyTensor:
    # Unless the scales look new, `jit` keeps the forward pass's decoded weight until here.
    weight = decoded(codes, again(scales), bits, width)
    return contract(grad, cast(weight, grad.dtype), (0, 1), (1, 2), (0, 2))


@fused(derivative=(_input_gradient, None, None))
def product(x: AnyTensor, codes: AnyTensor, scales: AnyTensor, bits: int) -> AnyTensor:
    """`x @ weight.T`, for `x` of `(count, width)`, summed in f32."""
    (count, width), (rows, groups, size) = x.shape, codes.shape
    if not at_most(count, MOST_FUSED_ROWS):
        return contract(x, cast(decoded(codes, scales, bits, width), x.dtype), (0, 2), (1, 2), (0, 1))
    # A contraction takes its operands from memory. A sum of products decodes them in registers.
    grid, halves = (rows, count, groups, size), 8 // bits
    wide = views.pad(cast(x, f32), [(0, groups * size * halves - width)])
    inputs = views.reshape(wide, (1, count, groups, halves, size)).unbind(3)
    parts = _parts(views.broadcast(codes[:, None], grid), bits)
    first, *others = [
        part * (each if excess == 1 else each * (1 / excess))
        for (part, excess), each in zip(parts, inputs, strict=True)
    ]
    terms = sum(others, first) * _spread(scales[:, None], grid)
    return cast(reduction.total(terms, (2, 3)).transpose(), x.dtype)
