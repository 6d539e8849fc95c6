"""Users' own generic functions."""

from typing import assert_type

import shaped as sh
from shaped import Add, Div, L, Mul, Sub, Tensor, boolean, f32, f64
from typecheck_tests.cases._variables import DT, B, D, H, K, N, T


def project(x: Tensor[f32, B, D], w: Tensor[f32, D, K]) -> Tensor[f32, B, K]:
    return x @ w


def merged(x: Tensor[f32, B, H, K]) -> Tensor[f32, B, Mul[H, K]]:
    return x.flatten(1)


def halved(x: Tensor[f32, Mul[L[2], D]]) -> Tensor[f32, D]:
    return x.reshape_like((2, -1)).sum(0)


def shifted(x: Tensor[f32, Add[T, L[1]]]) -> Tensor[f32, T]:
    return x[1:]


def square(size: N) -> Tensor[f32, N, N]:
    return sh.eye(size)


def width(heads: H, size: K) -> Mul[H, K]:
    return heads * size


def blank(shape: tuple[H, K]) -> Tensor[f32, K, H]:
    return sh.zeros(shape).transpose()


def both(x: Tensor[DT, B, D]) -> tuple[Tensor[DT, B], Tensor[DT, D]]:
    return x.sum(1), x.sum(0)


def total(parts: list[Tensor[f32, N]]) -> Tensor[f32, N]:
    return parts[0] + parts[-1]


def masked(x: Tensor[f32, B, T], mask: Tensor[boolean, B, T] | None = None) -> Tensor[f32, B, T]:
    return x if mask is None else x.masked_fill(mask, 0)


def power(x: Tensor[f32, N, N], exponent: int) -> Tensor[f32, N, N]:
    return x if exponent == 1 else x @ power(x, exponent - 1)


def flipped(x: Tensor[f32, H, K], again: bool) -> Tensor[f32, K, H]:
    return flipped(x.transpose(), False).transpose() if again else x.transpose()


def case_solving(x: Tensor[f32, K, B], size: int) -> None:
    assert_type(project(sh.ones((2, 3)), sh.ones((3, 4))), Tensor[f32, L[2], L[4]])
    assert_type(project(w=x.transpose(), x=x), Tensor[f32, K, K])
    assert_type(project(sh.ones((2, size)), sh.ones((6, 4))), Tensor[f32, L[2], L[4]])
    assert_type(both(x), tuple[Tensor[f32, K], Tensor[f32, B]])
    assert_type(total([x[0], x[1]]), Tensor[f32, B])
    assert_type(masked(x), Tensor[f32, K, B])
    assert_type(masked(x, x > 0), Tensor[f32, K, B])
    assert_type(masked(x, None), Tensor[f32, K, B])
    assert_type(power(sh.eye(3), 2), Tensor[f32, L[3], L[3]])
    assert_type(flipped(x, True), Tensor[f32, B, K])
    project(sh.ones((2, 3)), sh.ones((4, 5)))  # error: [shape] "w" of "project" must be (D, K) with D = 3
    project(x, x)  # error: [shape] axis 0 is K, not B
    project(x, x.transpose().to_dtype(f64))  # error: [dtype] must be f32, not f64
    power(x, 2)  # error: [shape] must be (N, N)
    total([x[0], x[:, 0]])  # error: [shape] item 1 of argument "parts"
    masked(x, x.transpose() > 0)  # error: [shape] argument "mask"


def case_arithmetic(x: Tensor[f32, B, T, D], n: N) -> None:
    assert_type(merged(sh.ones((2, 4, 8))), Tensor[f32, L[2], L[32]])
    assert_type(merged(x), Tensor[f32, B, Mul[D, T]])
    assert_type(halved(sh.ones((10,))), Tensor[f32, L[5]])
    assert_type(halved(sh.ones((4 * n,))), Tensor[f32, Mul[N, L[2]]])
    assert_type(shifted(sh.ones((10,))), Tensor[f32, L[9]])
    assert_type(sh.ones((3 * n // 3, n + n - n)), Tensor[f32, N, N])
    assert_type(sh.ones(((n + 1) * (n - 1),)), Tensor[f32, Sub[Mul[N, N], L[1]]])
    assert_type(sh.ones((n // 2 // 2,)), Tensor[f32, Div[N, L[4]]])
    assert_type(sh.ones((x.size, len(x))), Tensor[f32, Mul[B, Mul[T, D]], B])
    halved(sh.ones((9,)))  # error: [shape] must be (2*D,)
    shifted(sh.ones((0,)))  # static error: [shape] T would be -1


def case_sizes_as_arguments(n: N, size: int) -> None:
    assert_type(square(3), Tensor[f32, L[3], L[3]])
    assert_type(square(n + 1), Tensor[f32, Add[N, L[1]], Add[L[1], N]])
    assert_type(square(size), Tensor[f32, int, int])
    assert_type(square(width(2, 4)), Tensor[f32, L[8], L[8]])
    assert_type(sh.ones((width(n, 3),)), Tensor[f32, Mul[L[3], N]])
    assert_type(blank((2, n)), Tensor[f32, N, L[2]])


def case_local_functions(x: Tensor[f32, B, T]) -> None:
    def doubled(y: Tensor[f32, N]) -> Tensor[f32, Mul[L[2], N]]:
        return y.repeat(2)

    alias = merged
    assert_type(doubled(x[0]), Tensor[f32, Mul[L[2], T]])
    assert_type(doubled(sh.ones((4,))), Tensor[f32, L[8]])
    assert_type(alias(sh.ones((1, 2, 3))), Tensor[f32, L[1], L[6]])


def case_a_wrong_result(x: Tensor[f32, B, T]) -> Tensor[f32, B]:
    return x.sum(0)  # error: [shape] the result must be (B,), not (T,)


def case_a_wrong_result_dtype(x: Tensor[f32, B, T]) -> Tensor[f32, B]:
    return x.argmax(1)  # error: [dtype] the result must be f32, not i64


def case_a_wrong_result_of_an_operator(x: Tensor[f32, B, T]) -> Tensor[f32, B, B]:
    return x.transpose() @ x  # error: [shape] the result must be (B, B), not (T, T)


def case_a_wrong_named_result(x: Tensor[f32, B, T]) -> Tensor[f32, T, B]:
    return x  # error: [shape] the result must be (T, B), not (B, T)


def case_a_dynamic_result(x: Tensor[f32, int, T]) -> Tensor[f32, L[6]]:
    return x.sum(1).dynamic()  # static error: [shape] use .checked


def case_a_wrong_annotation(x: Tensor[f32, B, T]) -> None:
    _y: Tensor[f32, T] = x.sum(1)  # static error: [shape] must be (T,), not (B,)
    z: Tensor[f32, T] = x.sum(0)
    assert_type(z, Tensor[f32, T])


@sh.jit
def paired(x: Tensor[f32, Mul[L[2], B]], bias: Tensor[f32, B]) -> Tensor[f32, B]:
    return x.reshape_like((-1, 2)).sum(1) + bias


def case_a_jitted_function_keeps_its_shapes() -> None:
    assert_type(paired(sh.zeros((6,)), sh.zeros((3,))), Tensor[f32, L[3]])


def case_a_jitted_function_is_checked() -> None:
    paired(sh.zeros((6,)), sh.zeros((4,)))  # error: [shape]


@sh.jit
def compiled(x: Tensor[f32, B, L[3]]) -> Tensor[f32, B]:
    return x.sum(1)


def case_a_jitted_function_is_named() -> None:
    compiled(sh.ones((2, 4)))  # static error: [shape] argument "x" of "compiled" must be (B, 3)
