"""`x.reshape[Dst]()`, `x.try_reshape[Dst]()` and `x.checked[Dst]()`, whose shape is spelled as a type."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Never, NoReturn, overload

from shaped.core.value import AnyTensor
from shaped.errors import ShapeError
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.operands import attempted
from shaped.functional.reshaping import reshape_like
from shaped.markers import Shape
from shaped.shapes import rules
from shaped.shapes.annotations import spelled_dims
from shaped.shapes.dims import DYNAMIC, Dim, show

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from shaped.tensors import Tensor


def _reshaped(x: AnyTensor, form: object) -> AnyTensor:
    dims = spelled_dims("reshape", form)
    if ... in dims or sum(not isinstance(dim, int) or dim == -1 for dim in dims) > 1:
        raise ShapeError(
            f"cannot reshape {x.shape} to {dims}: only one size that is not a constant can be inferred; "
            "give the sizes to reshape_like"
        )
    return reshape_like(x, tuple([dim if isinstance(dim, int) else -1 for dim in dims]))


def _confirmed(x: AnyTensor, form: object) -> AnyTensor:
    spelled = spelled_dims("check", form)
    dims: list[Dim] = []
    for dim in spelled:
        dims += [DYNAMIC] * (x.ndim - len(spelled) + 1) if dim is ... else [dim]
    seen: dict[Dim, int] = {}
    for dim, size in zip(dims, x.shape, strict=False):
        if not isinstance(dim, int) and dim != DYNAMIC and seen.setdefault(dim, size) != size:
            raise ShapeError(f"cannot check {x.shape} as {show(dims)}: {dim} is both {seen[dim]} and {size}")
    rules.checked(x._signature, tuple(dim if isinstance(dim, int) else DYNAMIC for dim in dims))
    return x._snapshot()


class _Spelled:
    __slots__ = ("_tensor",)

    _advice: ClassVar[str]

    def __init__(self, tensor: AnyTensor) -> None:
        self._tensor = tensor

    def __call__(self, *sizes: Never) -> NoReturn:
        given: Any = sizes
        flat = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
        raise TypeError(self._advice.format(sizes=", ".join(map(str, flat)) or "()", shape=tuple(flat)))


class Reshape(_Spelled, Generic[DT]):
    """What `x.reshape` is, before its shape is given."""

    __slots__ = ()

    _advice = "cannot call reshape with sizes: write x.reshape[{sizes}]() or x.reshape_like({shape})"

    @overload
    def __getitem__(self, shape: int | tuple[int, ...]) -> Callable[[], TensorOf[DT]]: ...
    @overload
    def __getitem__(self, shape: TypeForm[Shape[*Dims]]) -> Callable[[], Tensor[DT, *Dims]]: ...
    def __getitem__(self, shape: object) -> Callable[[], AnyTensor]:
        return partial(_reshaped, self._tensor, shape)


class TryReshape(_Spelled, Generic[DT]):
    """What `x.try_reshape` is, before its shape is given."""

    __slots__ = ()

    _advice = (
        "cannot call try_reshape with sizes: write x.try_reshape[{sizes}]() or x.try_reshape_like({shape})"
    )

    @overload
    def __getitem__(self, shape: int | tuple[int, ...]) -> Callable[[], TensorOf[DT] | ShapeError]: ...
    @overload
    def __getitem__(self, shape: TypeForm[Shape[*Dims]]) -> Callable[[], Tensor[DT, *Dims] | ShapeError]: ...
    def __getitem__(self, shape: object) -> Callable[[], AnyTensor | ShapeError]:
        return partial(attempted, _reshaped, self._tensor, shape)


class Check(_Spelled, Generic[DT]):
    """What `x.checked` is, before its shape is given."""

    __slots__ = ()

    _advice = "cannot call checked with sizes: write x.checked[{sizes}]()"

    @overload
    def __getitem__(self, shape: int | tuple[int, ...]) -> Callable[[], TensorOf[DT]]: ...
    @overload
    def __getitem__(self, shape: TypeForm[Shape[*Dims]]) -> Callable[[], Tensor[DT, *Dims]]: ...
    def __getitem__(self, shape: object) -> Callable[[], AnyTensor]:
        return partial(_confirmed, self._tensor, shape)
