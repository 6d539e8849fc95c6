"""The shape rule of each op, by the op's name: `rules.matmul(x, other)` takes and gives `TensorType`s.

A rule is written beside its op, in a module that also imports NumPy and the run time. The checker needs
neither, so it runs that module with a stub for each such import, as Sphinx does to read docstrings.
"""

import builtins
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib.util import find_spec, module_from_spec
from inspect import BoundArguments, Signature, signature
from typing import Any, TypeVar

from shaped.errors import ShapeError
from shaped.shapes.catalog import FAMILIES
from shaped.shapes.dims import Dims, differ, show
from shaped.shapes.requirements import require_loss, require_single
from shaped.shapes.types import TensorType

F = TypeVar("F", bound=Callable[..., Any])

_HOMES = {name: f"shaped.functional.{family}" for family, ops in FAMILIES.items() for name in ops.split()}
# `shaped.linalg` exports these too.
_HOMES |= {f"linalg.{name}": _HOMES[name] for name in FAMILIES["matrices"].split() if name != "norm"}
# Modules that rules use, and modules that define ops. Any other, outside the standard library, is a stub.
_IMPORTED = ("shaped.dtypes", "shaped.errors", "shaped.markers", "shaped.shapes", "typing_extensions")
_DEFINING = ("shaped.graph.checked", "shaped.core.op", "shaped.functional", "shaped.ops.elementwise")

__all__ = [*_HOMES, "backward", "checked", "item", "reshape"]  # noqa: F822


class ShapeRule:
    """A rule that is called as its op is. The rule itself names just the parameters that it reads."""

    def __init__(self, rule: Callable[..., Any], op: Callable[..., Any]) -> None:
        self._rule, self._op = rule, op
        self.__module__ = op.__module__

    @cached_property
    def _own(self) -> Signature:
        return signature(self._rule, eval_str=True)

    @cached_property
    def __signature__(self) -> Signature:
        """The op's parameters, with the types that the rule gives them."""
        types = {name: each.annotation for name, each in self._own.parameters.items()}
        named = signature(self._op).parameters.items()
        parameters = [each.replace(annotation=types.get(name, object)) for name, each in named]
        return Signature(parameters, return_annotation=self._own.return_annotation)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs:  # An unknown keyword, such as `dim`, says more than the argument that is then missing.
                self.__signature__.bind_partial(*args, **kwargs)
            given = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._op.__name__}() {error}") from None
        given.apply_defaults()
        read = BoundArguments(self._own, given.arguments)
        return self._rule(*read.args, **read.kwargs)


def shape_rule(rule: Callable[..., Any]) -> Callable[[F], F]:
    """Make a function a public op with this rule. It must run the rule itself; `checked` would do so for it."""

    def decorate(op: F) -> F:
        vars(op)["shape_rule"] = ShapeRule(rule, op)
        return op

    return decorate


class _Stub:
    """Absorbs whatever a module does with it while loading."""

    def _absorb(self, *args: object, **kwargs: object) -> "_Stub":
        return self

    __getattr__ = __getitem__ = __call__ = __or__ = __ror__ = _absorb


def _import(
    name: str, scope: Any = None, local: Any = None, names: Sequence[str] = (), level: int = 0
) -> Any:
    if name.partition(".")[0] in sys.stdlib_module_names or name.startswith(_IMPORTED):
        return __import__(name, scope, local, names, level)
    return _with_stubs(name) if name.startswith(_DEFINING) else _Stub()


@cache
def _with_stubs(name: str) -> Any:
    spec: Any = find_spec(name)
    module = module_from_spec(spec)
    code, alias = spec.loader.get_code(name), f"{__name__}.{name}"
    vars(module).update(__name__=alias, __builtins__={**vars(builtins), "__import__": _import})
    if spec.submodule_search_locations:
        vars(module)["__getattr__"] = lambda member: _member(name, member)
    sys.modules[alias] = module  # `dataclass` looks its module up there.
    exec(code, vars(module))
    return module


def _member(package: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _with_stubs(f"{package}.{name}")


@cache
def _find(name: str) -> Callable[..., TensorType]:
    op = "reshape_like" if name == "reshape" else name
    if op not in _HOMES:
        raise AttributeError(f"no op is called {name!r}")
    module = sys.modules.get(_HOMES[op]) or _with_stubs(_HOMES[op])
    rule: ShapeRule = getattr(module, op.rpartition(".")[2]).shape_rule
    return rule


# mypy crashes on a `def __getattr__` whose names are used at the top level of an import cycle.
__getattr__: Callable[[str], Callable[..., TensorType]] = _find


# These are spelled as methods, or are no functions of `shaped.functional`.


def item(x: TensorType) -> None:
    require_single("call item on a tensor", x)


def backward(loss: TensorType, *, retain_graph: bool = False) -> None:
    require_loss("backward", loss)


def checked(x: TensorType, shape: Dims) -> TensorType:
    if len(shape) != len(x.shape) or any(map(differ, x.shape, shape)):
        raise ShapeError(f"cannot check {show(x.shape)} as {show(shape)}: the shapes differ")
    return TensorType(x.dtype, tuple(shape))
