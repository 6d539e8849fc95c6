"""`Tensor`: the functions of `shaped.functional` as methods and operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Never, NoReturn, TypeVar, TypeVarTuple, overload

import numpy as np
from numpy.typing import NDArray

from shaped import spellings
from shaped.autograd.backward import backward
from shaped.autograd.graph import note_read
from shaped.core.conversion import to_numpy
from shaped.core.device import Device
from shaped.core.value import Value, is_tracked, wrap_as
from shaped.dtypes import boolean
from shaped.errors import DTypeError
from shaped.functional import (
    activation,
    arithmetic,
    attention,
    binary,
    bits,
    classification,
    comparison,
    convolution,
    creation,
    cumulative,
    exchange,
    gating,
    grids,
    indexing,
    joining,
    layout,
    likelihood,
    matrices,
    normalization,
    notation,
    pooling,
    printing,
    products,
    quantiles,
    random,
    reduction,
    regression,
    resampling,
    reshaping,
    searching,
    segments,
    selection,
    sorting,
    special,
    spelled,
    subscripts,
    tolerance,
    trigonometry,
    unary,
)
from shaped.functional.annotations import DT, Dims, TensorOf

# `x == None` and the like are left to Python. An array or a list is refused, not just found unequal.
_COMPARABLE: Any = (Value, int, float, np.generic, np.ndarray, list)

Rows = TypeVarTuple("Rows")
Batch = TypeVarTuple("Batch")
Inner = TypeVar("Inner", bound=int)
Columns = TypeVar("Columns", bound=int)


class Tensor(Value, Generic[DT, *Dims]):
    """An immutable array whose dtype and shape are its type: `Tensor[f32, L[2], int]`.

    >>> x = sh.tensor([[1.0, 2.0, 3.0]])
    >>> x.shape, x.dtype, (x * 2).sum().item()
    ((1, 3), f32, 12.0)
    """

    __slots__ = ()

    # NumPy's scalars and arrays then leave `array * tensor` to the tensor.
    __array_priority__ = 1000

    if not TYPE_CHECKING:

        def __init__(self, *args, **kwargs):
            raise TypeError("cannot call Tensor: it is for annotations; make a tensor with shaped.tensor")

    @property
    def shape(self) -> tuple[*Dims]:
        """The size of each axis."""
        return self._signature.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> type[DT]:
        """The type of the elements."""
        return self._signature.dtype  # type: ignore[return-value]

    @property
    def device(self) -> Device:
        """Where the elements live."""
        return self._signature.device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._signature.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._signature.size

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back through this tensor."""
        return is_tracked(self)

    @property
    def reshape(self) -> spelled.Reshape[DT]:
        """`x.reshape[Shape[L[3], L[8]]]()` or `x.reshape[3, 8]()`: the same elements in another shape.

        >>> sh.zeros((4, 6)).reshape[3, 8]().shape
        (3, 8)
        """
        return spelled.Reshape(self)

    @property
    def try_reshape(self) -> spelled.TryReshape[DT]:
        """`reshape`, which returns its `ShapeError` instead of raising it.

        >>> sh.zeros((4, 6)).try_reshape[3, 7]()
        ShapeError('cannot reshape (4, 6) to (3, 7): 24 elements, not 21')
        """
        return spelled.TryReshape(self)

    @property
    def checked(self) -> spelled.Check[DT]:
        """`x.checked[Dst]()`: `x` itself, typed as `Dst` once the run time has seen that it has that shape.

        >>> sh.zeros((4, 6)).checked[sh.Shape[int, sh.L[6]]]().shape
        (4, 6)
        """
        return spelled.Check(self)

    def item(self) -> Any:
        """The only element, as a Python number."""
        note_read(self, "item()")
        return exchange.only_element(self, "call item on a tensor")

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        note_read(self, "tolist()")
        return to_numpy(self, "call tolist").tolist()

    def numpy(self) -> NDArray[Any]:
        """The elements as a read-only array, which never changes afterwards."""
        note_read(self, "numpy()")
        return to_numpy(self, "call numpy")

    def __bool__(self) -> bool:
        return bool(exchange.only_element(self, "take the truth of a tensor", "use any() or all()"))

    def __float__(self) -> float:
        note_read(self, "a conversion to float")
        return float(exchange.only_element(self, "make a float of a tensor"))

    def __int__(self) -> int:
        return int(exchange.only_element(self, "make an int of a tensor"))

    def __format__(self, specification: str) -> str:
        return format(
            exchange.only_element(self, "format a tensor") if specification else repr(self), specification
        )

    def __len__(self) -> int:
        if not self._signature.shape:
            raise DTypeError("cannot take the len of, or iterate over, a tensor of rank 0: use item()")
        return self._signature.shape[0]

    def __iter__(self) -> Iterator[TensorOf[DT]]:
        return map(self._snapshot().__getitem__, range(len(self)))

    def __contains__(self, value: float) -> bool:
        return bool((self == value).any())

    def __setitem__(self, key: Never, value: Never) -> NoReturn:
        raise TypeError(
            "cannot assign to elements: tensors are immutable; x.index_put(key, value) makes a copy"
        )

    def __hash__(self) -> int:
        return id(self) >> 4

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return exchange.unpickled, (to_numpy(self, "pickle a tensor"), self.device.name, self.requires_grad)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.dlpack_device(self)

    def __radd__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.add(other, self)

    def __rsub__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.sub(other, self)

    def __rmul__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.mul(other, self)

    def __rtruediv__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.div(other, self)

    def __rfloordiv__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.floor_divide(other, self)

    def __rmod__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.rem(other, self)

    def __rpow__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.pow(other, self)

    def __rand__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.bitwise_and(other, self)

    def __ror__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.bitwise_or(other, self)

    def __rxor__(self, other: float) -> Tensor[DT, *Dims]:
        return arithmetic.bitwise_xor(other, self)

    def __rlshift__(self, other: float) -> Tensor[DT, *Dims]:
        return bits.bitwise_left_shift(other, self)

    def __rrshift__(self, other: float) -> Tensor[DT, *Dims]:
        return bits.bitwise_right_shift(other, self)

    def __pos__(self) -> Tensor[DT, *Dims]:
        return self._snapshot()

    def __eq__(self, other: Any) -> TensorOf[boolean]:  # type: ignore[override]
        if not isinstance(other, _COMPARABLE):
            return NotImplemented
        return comparison.eq(self, other)

    def __ne__(self, other: Any) -> TensorOf[boolean]:  # type: ignore[override]
        if not isinstance(other, _COMPARABLE):
            return NotImplemented
        return comparison.ne(self, other)

    __dlpack__ = exchange.to_capsule
    __array__ = exchange.as_array
    __array_function__ = exchange.numpy_function
    __index__ = exchange.as_index
    __repr__ = printing.describe
    __getitem__ = subscripts.index

    __neg__ = unary.neg
    __abs__ = unary.abs
    __invert__ = unary.bitwise_not
    if TYPE_CHECKING:
        # What checkers without the plugin can follow. As a method it solves `Inner` from `self` alone.
        @overload  # Only a tensor of unknown rank fits this, and so is not taken for a matrix.
        def __matmul__(self, other: Tensor[DT, None, None, None, None, None, None]) -> TensorOf[DT]: ...
        @overload
        def __matmul__(
            self: Tensor[DT, *Rows, Inner], other: Tensor[DT, Inner, Columns]
        ) -> Tensor[DT, *Rows, Columns]: ...
        @overload
        def __matmul__(
            self: Tensor[DT, *Rows, Inner], other: Tensor[DT, Any, *Batch, Inner, Columns]
        ) -> TensorOf[DT]: ...
        @overload
        def __matmul__(self: Tensor[DT, *Rows, Inner], other: Tensor[DT, Inner]) -> Tensor[DT, *Rows]: ...
        def __matmul__(self: Any, other: Any) -> Any: ...

    else:
        __matmul__ = products.matmul

        # Hidden from checkers, which would fall back on it when the inner sizes differ.
        def __rmatmul__(self, other):
            return products.matmul(other, self)

    __add__ = arithmetic.add
    __sub__ = arithmetic.sub
    __mul__ = arithmetic.mul
    __truediv__ = arithmetic.div
    __floordiv__ = arithmetic.floor_divide
    __mod__ = arithmetic.rem
    __pow__ = arithmetic.pow
    __and__ = arithmetic.bitwise_and
    __or__ = arithmetic.bitwise_or
    __xor__ = arithmetic.bitwise_xor
    __lshift__ = bits.bitwise_left_shift
    __rshift__ = bits.bitwise_right_shift
    __gt__ = comparison.gt
    __ge__ = comparison.ge
    __lt__ = comparison.lt
    __le__ = comparison.le

    backward = backward

    # Generated by scripts/exports.py.
    relu = activation.relu
    leaky_relu = activation.leaky_relu
    prelu = activation.prelu
    gelu = activation.gelu
    silu = activation.silu
    softplus = activation.softplus
    softmax = activation.softmax
    log_softmax = activation.log_softmax
    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    floor_divide = arithmetic.floor_divide
    rem = arithmetic.rem
    fmod = arithmetic.fmod
    minimum = arithmetic.minimum
    maximum = arithmetic.maximum
    bitwise_and = arithmetic.bitwise_and
    bitwise_or = arithmetic.bitwise_or
    bitwise_xor = arithmetic.bitwise_xor
    pow = arithmetic.pow
    powf = arithmetic.powf
    powi = arithmetic.powi
    add_scalar = arithmetic.add_scalar
    scaled_dot_product_attention = attention.scaled_dot_product_attention
    apply_binary = binary.apply_binary
    apply_binaryf = binary.apply_binaryf
    bitwise_left_shift = bits.bitwise_left_shift
    bitwise_right_shift = bits.bitwise_right_shift
    bitcast = bits.bitcast
    cross_entropy = classification.cross_entropy
    binary_cross_entropy_with_logits = classification.binary_cross_entropy_with_logits
    kl_div = classification.kl_div
    eq = comparison.eq
    ne = comparison.ne
    gt = comparison.gt
    ge = comparison.ge
    lt = comparison.lt
    le = comparison.le
    try_eq = comparison.try_eq
    try_ne = comparison.try_ne
    try_gt = comparison.try_gt
    try_ge = comparison.try_ge
    try_lt = comparison.try_lt
    try_le = comparison.try_le
    conv1d = convolution.conv1d
    conv_transpose1d = convolution.conv_transpose1d
    conv2d = convolution.conv2d
    conv_transpose2d = convolution.conv_transpose2d
    conv3d = convolution.conv3d
    conv_transpose3d = convolution.conv_transpose3d
    zeros_like = creation.zeros_like
    ones_like = creation.ones_like
    full_like = creation.full_like
    cumprod = cumulative.cumprod
    logcumsumexp = cumulative.logcumsumexp
    to = exchange.to
    logsigmoid = gating.logsigmoid
    elu = gating.elu
    mish = gating.mish
    hardswish = gating.hardswish
    grid_sample = grids.grid_sample
    pixel_shuffle = grids.pixel_shuffle
    pixel_unshuffle = grids.pixel_unshuffle
    select = indexing.select
    gather = indexing.gather
    scatter = indexing.scatter
    scatter_add = indexing.scatter_add
    one_hot = indexing.one_hot
    embedding = indexing.embedding
    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind
    permute = layout.permute
    transpose = layout.transpose
    broadcast_like = layout.broadcast_like
    flip = layout.flip
    roll = layout.roll
    repeat = layout.repeat
    repeat_interleave = layout.repeat_interleave
    pad = layout.pad
    tril = layout.tril
    triu = layout.triu
    nll_loss = likelihood.nll_loss
    diagonal = matrices.diagonal
    diag = matrices.diag
    trace = matrices.trace
    outer = matrices.outer
    cross = matrices.cross
    norm = matrices.norm
    cdist = matrices.cdist
    layer_norm = normalization.layer_norm
    rms_norm = normalization.rms_norm
    group_norm = normalization.group_norm
    batch_norm = normalization.batch_norm
    standardize = normalization.standardize
    normalize = normalization.normalize
    rearrange = notation.rearrange
    max_pool1d = pooling.max_pool1d
    max_pool2d = pooling.max_pool2d
    max_pool3d = pooling.max_pool3d
    min_pool2d = pooling.min_pool2d
    avg_pool1d = pooling.avg_pool1d
    avg_pool2d = pooling.avg_pool2d
    avg_pool3d = pooling.avg_pool3d
    adaptive_avg_pool2d = pooling.adaptive_avg_pool2d
    adaptive_avg_pool3d = pooling.adaptive_avg_pool3d
    adaptive_max_pool2d = pooling.adaptive_max_pool2d
    adaptive_max_pool3d = pooling.adaptive_max_pool3d
    global_avg_pool2d = pooling.global_avg_pool2d
    global_max_pool2d = pooling.global_max_pool2d
    global_min_pool2d = pooling.global_min_pool2d
    matmul = products.matmul
    linear = products.linear
    median = quantiles.median
    quantile = quantiles.quantile
    categorical = random.categorical
    dropout = random.dropout
    sum = reduction.sum
    prod = reduction.prod
    mean = reduction.mean
    max = reduction.max
    min = reduction.min
    argmax = reduction.argmax
    argmin = reduction.argmin
    any = reduction.any
    all = reduction.all
    cumsum = reduction.cumsum
    var = reduction.var
    std = reduction.std
    logsumexp = reduction.logsumexp
    mse_loss = regression.mse_loss
    rmse_loss = regression.rmse_loss
    l1_loss = regression.l1_loss
    mae_loss = regression.mae_loss
    huber_loss = regression.huber_loss
    smooth_l1_loss = regression.smooth_l1_loss
    interpolate = resampling.interpolate
    reshape_like = reshaping.reshape_like
    try_reshape_like = reshaping.try_reshape_like
    flatten = reshaping.flatten
    unflatten = reshaping.unflatten
    squeeze = reshaping.squeeze
    unsqueeze = reshaping.unsqueeze
    dynamic = reshaping.dynamic
    searchsorted = searching.searchsorted
    isin = searching.isin
    bincount = searching.bincount
    unique = searching.unique
    index_add = segments.index_add
    segment_sum = segments.segment_sum
    segment_mean = segments.segment_mean
    segment_max = segments.segment_max
    segment_softmax = segments.segment_softmax
    where = selection.where
    masked_fill = selection.masked_fill
    clamp = selection.clamp
    argsort = sorting.argsort
    sort = sorting.sort
    topk = sorting.topk
    log2 = special.log2
    log10 = special.log10
    logaddexp = special.logaddexp
    lgamma = special.lgamma
    digamma = special.digamma
    index = subscripts.index
    index_put = subscripts.index_put
    nonzero = subscripts.nonzero
    isclose = tolerance.isclose
    allclose = tolerance.allclose
    tan = trigonometry.tan
    asin = trigonometry.asin
    acos = trigonometry.acos
    atan = trigonometry.atan
    atan2 = trigonometry.atan2
    sinh = trigonometry.sinh
    cosh = trigonometry.cosh
    asinh = trigonometry.asinh
    acosh = trigonometry.acosh
    atanh = trigonometry.atanh
    abs = unary.abs
    neg = unary.neg
    sign = unary.sign
    square = unary.square
    floor = unary.floor
    ceil = unary.ceil
    round = unary.round
    trunc = unary.trunc
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    recip = unary.recip
    exp = unary.exp
    expm1 = unary.expm1
    log = unary.log
    log1p = unary.log1p
    sin = unary.sin
    cos = unary.cos
    tanh = unary.tanh
    erf = unary.erf
    sigmoid = unary.sigmoid
    isnan = unary.isnan
    isinf = unary.isinf
    isfinite = unary.isfinite
    bitwise_not = unary.bitwise_not
    nan_to_num = unary.nan_to_num
    to_dtype = unary.to_dtype
    detach = unary.detach
    # End of the generated part.


wrap_as(Tensor)
for _name, _instead in spellings.METHODS.items():
    setattr(Tensor, _name, spellings.missing("Tensor", _name, _instead))
