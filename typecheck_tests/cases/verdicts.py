"""Dynamic dims, unknown ranks, and what follows an error."""

from typing import Any, assert_type

import shaped as sh
from shaped import Dyn, L, Shape, Tensor, boolean, f32, f64
from typecheck_tests.cases._variables import B, T


def pixels(x: Tensor[f32, B, L[6]]) -> Tensor[f32, B]:
    return x @ sh.ones((6,))


def rows(x: Tensor[f32, int, int]) -> int:
    return x.shape[0]


def loose(x: Tensor[f32, Dyn, L[6]]) -> Tensor[f32, Dyn]:
    return x.sum(1)


def case_dynamic(x: Tensor[f32, int, int], y: Tensor[f32, int, L[6]]) -> None:
    assert_type(x + y, Tensor[f32, int, L[6]])
    assert_type(x @ sh.ones((6, 2)), Tensor[f32, int, L[2]])
    assert_type(x.flatten(), Tensor[f32, int])
    assert_type(x.reshape[4, 9](), Tensor[f32, L[4], L[9]])
    assert_type(x.shape, tuple[int, int])
    assert_type(pixels(y), Tensor[f32, int])
    x @ sh.ones((5, 2))  # raises
    x.reshape[5, 5]()  # raises
    y @ sh.ones((5, 2))  # error: [shape] inner sizes 6 and 5 differ
    x.sum(2)  # error: [shape] out of range
    pixels(x)
    pixels(x.dynamic())  # static error: [shape] axis 1 is known only at run time; use .checked


def case_checked(x: Tensor[f32, int, int], y: Tensor[f32, B, L[6]]) -> None:
    assert_type(x.checked[6, 6](), Tensor[f32, L[6], L[6]])
    assert_type(pixels(x.checked[Shape[int, L[6]]]()), Tensor[f32, int])
    assert_type(y.dynamic(), Tensor[f32, int, int])
    assert_type(y.dynamic(0), Tensor[f32, int, L[6]])
    assert_type(y.dynamic().checked[Shape[B, L[6]]](), Tensor[f32, B, L[6]])
    x.checked[6, 7]()  # raises
    x.checked[6]()  # error: [shape] cannot check (x.shape[0], x.shape[1]) as (6,)
    y.checked[Shape[B, L[5]]]()  # error: [shape] cannot check (B, 6) as (B, 5)


def case_static_passes_for_dynamic(y: Tensor[f32, B, L[6]]) -> Tensor[f32, int, int]:
    assert_type(rows(sh.zeros((2, 3))), int)
    assert_type(rows(y.flatten()[None]), int)
    assert_type(loose(y), Tensor[f32, int])
    kept: list[Tensor[f32, int, int]] = [y, sh.zeros((2, 3))]
    kept.append(y)
    return y


def case_unknown_rank(x: Tensor[f32, *tuple[Any, ...]]) -> Tensor[f32, L[6], L[6]]:
    assert_type(x.exp(), Tensor[f32, *tuple[Any, ...]])
    assert_type(x > 0, Tensor[boolean, *tuple[Any, ...]])
    assert_type(x.sum(), Tensor[f32])
    assert_type(x.sum(0), Tensor[f32, *tuple[Any, ...]])
    assert_type(x @ sh.ones((6, 2)), Tensor[f32, *tuple[Any, ...]])
    assert_type(x.reshape[4, 9](), Tensor[f32, L[4], L[9]])
    assert_type(x.checked[6, 6](), Tensor[f32, L[6], L[6]])
    assert_type(pixels(x), Tensor[f32, Any])
    x + sh.ones((5,))  # raises
    x + x.to_dtype(f64)  # error: [dtype] f32 and f64
    return x.reshape_like((x.shape[0], -1))


def case_unknown_dtype(x: Tensor[Any, B, L[6]]) -> None:
    assert_type(x + sh.ones((6,)), Tensor[f32, B, L[6]])
    assert_type(x.exp(), Tensor[Any, B, L[6]])
    assert_type(x[sh.tensor([0])], Tensor[Any, L[1], L[6]])
    assert_type(sh.batch_norm(sh.ones((2, 6)), x[0], x[0], x[0], x[0]), Tensor[f32, L[2], L[6]])
    assert_type(x > 0, Tensor[boolean, B, L[6]])
    assert_type(pixels(x), Tensor[f32, B])
    x + sh.ones((5,))  # error: [shape] sizes 6 and 5 differ


def case_branches(x: Tensor[f32, B, L[6]], mask: Tensor[f32, B, L[6]] | None, flag: bool) -> None:
    assert_type(x if mask is None else x + mask, Tensor[f32, B, L[6]])
    either = x if flag else x.transpose()
    assert_type(either.sum(), Tensor[f32])
    assert_type(sh.exp(either).sum(), Tensor[f32])


def case_limits(x: Tensor[f32, B, T]) -> None:
    b, t = x.shape
    assert_type(sh.zeros(((b + t + 1) ** 60 // (b + t + 1) ** 59,)), Tensor[f32, int])
    assert_type(sh.zeros((300,)).unbind()[0], Tensor[f32, *tuple[Any, ...]])
