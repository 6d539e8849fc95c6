"""`typechecked` holds calls to their annotations, which are all postponed here."""

# ruff: noqa: F401 (the table's annotations use them)
from __future__ import annotations

import asyncio
import gc
import inspect
import subprocess
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, TypeVarTuple

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import shaped as sh
from shaped import Div, Dyn, L, Mul, Tensor, f32, f64, i64, nn

if TYPE_CHECKING:
    from pathlib import Path

B = TypeVar("B", bound=int)
H = TypeVar("H", bound=int)
K = TypeVar("K", bound=int)
F = TypeVar("F", bound=sh.Float)
Batch = TypeVarTuple("Batch")
Turned = TypeAliasType("Turned", Tensor[f32, H, B], type_params=(B, H))
Wide = Tensor[f32, Mul[L[2], H]]


@dataclass
class Config(Generic[H, K]):
    heads: H
    size: K
    parent: Config[H, K] | None = None


class Pair(NamedTuple):
    weight: Tensor[f32, L[2]]
    note: str


def t(*shape, dtype=f32):
    return sh.zeros(shape, dtype=dtype)


def checked(*annotations):
    """A function with these annotations, which returns its keyword `result`."""

    def f(x=None, y=None, *, result=None):
        return result

    f.__annotations__ = {
        name: each for name, each in zip(("x", "y", "return"), annotations, strict=False) if each
    }
    return sh.typechecked(f)


# The annotations of x and y, values that fit, a y that does not, and the error.
CALLS = [
    ("Tensor[f32, B]", "Tensor[f32, B, L[3]]", t(2), t(2, 3), t(2, 4), "axis 1 is 4, not 3"),
    ("Tensor[f32, B]", "Tensor[f32, B, int]", t(2), t(2, 9), t(3, 9), r"\(B, int\) with B = 2, not \(3, 9\)"),
    ("Tensor[f32]", "Tensor[f32, Dyn]", t(), t(5), t(5, 1), "the ranks differ"),
    ("Tensor[f32, *Batch, H]", "Tensor[f32, *Batch]", t(2, 3, 4), t(2, 3), t(3, 2), r"Batch = \(2, 3\)"),
    ("None", "Tensor[f32, *tuple[Any, ...], L[2]]", None, t(7, 7, 2), t(), "at least 1 axes"),
    ("Wide[K]", "Tensor[f32, K]", t(8), t(4), t(8), "must be"),
    ("None", "Wide[K]", None, t(8), t(7), "axis 0 is 7"),
    ("H", "Tensor[f32, Div[L[12], H]]", 5, t(2), t(3), "with H = 5"),
    ("H", "Tensor[f32, H]", np.int64(5), t(5), t(3), "with H = 5"),
    ("Tensor[f32, Mul[H, K]]", "Tensor[f32, Mul[K, H]]", t(6), t(6), t(8), "axis 0 is 8, not 6"),
    ("Tensor[f32, B, H]", "tuple[H, B]", t(2, 3), (3, 2), (2, 3), "axis 0 is 2, not 3"),
    ("Tensor[F, B]", "Tensor[F, B]", t(2, dtype=f64), t(2, dtype=f64), t(2), "must be f64, not f32"),
    ("None", "Tensor[F]", None, t(), t(dtype=i64), "one of f16, bf16, f32, f64, not i64"),
    ("type[F]", "Tensor[F]", f64, t(dtype=f64), t(), "must be f64, not f32"),
    ("None", "Tensor", None, t(3), np.zeros(3), "must be Tensor, not ndarray"),
    ("None", "nn.Parameter[f32, B]", None, nn.Parameter(t(3)), t(3), "must be Parameter, not Tensor"),
    ("Tensor[f32, B]", "Tensor[f32, B] | None", t(2), None, t(3), "with B = 2"),
    ("None", "Tensor[f32, B] | float", None, 3, "3", "must be Tensor, not str"),
    ("None", "Tensor[f32, B] | Tensor[f32, B, L[1]]", None, t(2, 1), t(2, 2), "the ranks differ"),
    ("None", "Sequence[Tensor[f32, B]]", None, (t(2), t(2)), [t(2), t(3)], "item 1 of"),
    ("None", "dict[str, Tensor[f32, B]]", None, {"a": t(2)}, {"a": t(2), "b": t(3)}, "item 'b' of"),
    ("None", "tuple[Tensor[f32], str]", None, (t(), ""), (t(), "", ""), "must have 2 items, not 3"),
    ("Config[K, H]", "Tensor[f32, K, H]", Config(2, 3), t(2, 3), t(3, 2), "with H = 3, K = 2"),
    ("Config", "Tensor[f32, H, H]", Config(2, 3), t(7, 7), t(2, 3), "axis 1 is 3, not 2"),
    ("None", "Pair", None, Pair(t(2), ""), Pair(t(3), ""), "item 'weight' of"),
    ("nn.Linear[H, K]", "Tensor[f32, H]", nn.Linear(2, 3), t(2), t(3), "with H = 2"),
    ("Tensor[f32, B, H]", "Turned[B, H]", t(2, 3), t(3, 2), t(2, 3), r"must be \(H, B\)"),
    ("Path", "Tensor[f32, L[1]]", "a name that only checkers see", t(1), t(2), "axis 0 is 2"),
]


@pytest.mark.parametrize(
    ("first", "second", "x", "right", "wrong", "words"), CALLS, ids=[c[1] for c in CALLS]
)
def test_arguments_and_results(first, second, x, right, wrong, words):
    taking, giving = checked(first, second), checked(first, None, second)
    for _ in range(2):  # A remembered verdict is the same one.
        taking(x, right)
        taking(y=right, x=x)
        assert giving(x, result=right) is right
        for call in (lambda: taking(x, wrong), lambda: taking(x, y=wrong)):
            with pytest.raises((sh.ShapeError, TypeError), match=words):
                call()
        with pytest.raises((sh.ShapeError, TypeError), match='the result of "f"'):
            giving(x, result=wrong)


def test_the_errors_are_the_library_s():
    f = checked("Tensor[f32, L[2]]")
    with pytest.raises(sh.ShapeError, match=r'^argument "x" of "f" must be \(2,\), not \(3,\)'):
        f(t(3))
    with pytest.raises(sh.DTypeError, match=r'^argument "x" of "f" must be f32, not f64$'):
        f(t(2, dtype=f64))


def test_a_result_binds_what_the_arguments_divided():
    f = checked("Tensor[f32, Div[H, L[2]]]", None, "Tensor[f32, H]")
    f(t(3), result=t(7))
    with pytest.raises(sh.ShapeError, match="with H = 8"):
        f(t(3), result=t(8))


def test_starred_parameters():
    @sh.typechecked
    def f(count: int, /, *rows: Tensor[f32, B], **named: Tensor[i64, B]) -> None: ...

    f(1, t(2), t(2), count=t(2, dtype=i64))
    with pytest.raises(sh.ShapeError, match=r'"rows\[1\]"'):
        f(1, t(2), t(3))
    with pytest.raises(sh.DTypeError, match='"count"'):
        f(1, count=t(2))
    with pytest.raises(TypeError, match="missing 1 required"):
        f()


@sh.typechecked
class Head(nn.Module, Generic[H]):
    def __init__(self, width: H, example: Tensor[f32, B] | None = None) -> None:
        self.width = width

    def __call__(self, x: Tensor[f32, B, H]) -> Tensor[f32, B]:
        return x.sum(1)

    @property
    def blank(self) -> Tensor[f32, H]:
        return t(3)

    @staticmethod
    def scale(x: Tensor[f32]) -> None: ...

    @classmethod
    def like(cls, x: Tensor[f32, K]) -> Head[K]:
        return cls(len(x))


def test_methods_are_held_to_the_sizes_of_their_instance():
    three, four = Head(3, t(9)), Head.like(t(4))
    assert three(t(5, 3)).shape == four(t(5, 4)).shape == (5,)
    assert three.blank.shape == (3,)
    for call in (lambda: four(t(5, 3)), lambda: four.blank):
        with pytest.raises(sh.ShapeError, match=r"with (B = 5, )?H = 4"):
            call()
    for call in (lambda: three.scale(t(1)), lambda: Head.like(t())):
        with pytest.raises(sh.ShapeError, match="the ranks differ"):
            call()


def test_local_names_and_single_methods():
    Local = TypeVar("Local", bound=int)

    class Square:
        @sh.typechecked
        def trace(self, x: Tensor[f32, Local, Local]) -> None: ...

    Square().trace(t(2, 2))
    with pytest.raises(sh.ShapeError, match=r'"Square.trace" must be \(Local, Local\)'):
        Square().trace(t(2, 3))


def test_nothing_is_kept_alive():
    def define(x):
        @sh.typechecked
        def f(x: Tensor[f32, B, H]) -> None: ...

        return f

    x, head = t(5, 3), Head(3)
    f = define(x)
    f(x)
    head(x)
    references = weakref.ref(x), weakref.ref(head)
    del x, head
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_coroutines():
    @sh.typechecked
    async def first(x: Tensor[f32, B, H]) -> Tensor[f32, B]:
        return x[0]

    assert inspect.iscoroutinefunction(first)
    assert asyncio.run(first(t(2, 2))).shape == (2,)
    with pytest.raises(sh.ShapeError, match="the result"):
        asyncio.run(first(t(2, 3)))


@pytest.mark.parametrize("wrap", [lambda f: sh.jit(sh.typechecked(f)), lambda f: sh.typechecked(sh.jit(f))])
def test_with_jit(wrap):
    @wrap
    def scaled(x: Tensor[f32, B], by: Tensor[f32] | float) -> Tensor[f32, B]:
        return x * by

    assert [scaled(sh.ones((2,)), by).tolist() for by in (2.0, 3.0)] == [[2, 2], [3, 3]]
    with pytest.raises(sh.ShapeError, match="the ranks differ"):
        scaled(t(2, 2), 2.0)


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        ("Tensor[f32, Missing]", "name 'Missing' is not defined"),
        ("Tensor[B, H]", "the dtype comes first"),
        ("Tensor[f32, str]", "a dim is L"),
        ("Tensor[f32, Div[H, L[0]]]", "divides by zero"),
        ("Tensor[f32, *Batch, *Batch]", "only one entry"),
    ],
)
def test_a_faulty_annotation_is_named(annotation, words):
    with pytest.raises((TypeError, sh.ShapeError), match=f'cannot check argument "x" of "f".*{words}'):
        checked(annotation)(t(2))


def test_it_takes_functions_and_classes():
    with pytest.raises(TypeError, match="cannot apply typechecked to Linear"):
        sh.typechecked(nn.Linear(2, 2))


def test_it_does_not_load_mypy():
    program = "import sys, shaped; shaped.typechecked(lambda: 0)(); sys.exit('mypy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14 on")
def test_lazy_annotations_may_name_what_comes_later_or_never():
    source = """
@sh.typechecked
def run(batch: Later, x: Row, note: OnlyForCheckers = None) -> Row:
    return x

@sh.typechecked
@dataclass
class Later:
    row: Row
    note: OnlyForCheckers = None

    def same(self) -> Later:
        return self

Row = sh.Tensor[sh.f32, sh.L[3]]
"""
    module = sys.modules.setdefault("lazily_annotated", ModuleType("lazily_annotated"))
    vars(module).update(sh=sh, dataclass=dataclass)
    exec(compile(source, "lazily_annotated", "exec", dont_inherit=True), vars(module))
    batch = module.Later(sh.ones((3,))).same()
    assert module.run(batch, batch.row) is batch.row
    with pytest.raises(sh.ShapeError, match='argument "x" of "run"'):
        module.run(batch, sh.ones((4,)))
    batch.row = sh.ones((4,))
    with pytest.raises(sh.ShapeError, match="item 'row'"):
        module.run(batch, sh.ones((3,)))
