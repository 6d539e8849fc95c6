"""Reads annotations."""

import ast
from dataclasses import dataclass
from typing import Any, Final

from shaped import dtypes
from shaped.analysis.generic_syntax import type_parameters
from shaped.analysis.machine import Dead, Frame, Machine
from shaped.analysis.values import Class, External, Form, Items, Scope, TypeVariable, Value, is_dim
from shaped.shapes.arithmetic import OPERATIONS
from shaped.shapes.dims import DYNAMIC, Dim, variable
from shaped.shapes.dtype_solving import ANY_DTYPE, DTypeVariable, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic

UNION: Final = External(path="typing.Union")
UNPACK: Final = External(path="typing.Unpack")
ALIAS: Final = External(path="typing.TypeAliasType")
ARITHMETIC: Final = {f"shaped.{marker.__name__}": operation for marker, operation in OPERATIONS.items()}

_DEEPEST = 8
_TENSORS = {"shaped.Tensor", "shaped.Parameter", "shaped.Buffer"}
_SEQUENCES = {"builtins.list", *(f"typing.{each}" for each in ("List", "Sequence", "Iterable", "Iterator"))}
_WRAPPERS = {f"typing.{each}" for each in ("Final", "ClassVar", "Annotated", "Required", "InitVar")}
_PLAIN = {"builtins.bool": "bool", "builtins.float": "float", "typing.Self": "self"}


@dataclass(frozen=True)
class Spec:
    """What an annotation asks for. Its variables have no scope.

    | kind | parts |
    | tensor | the dtype, the shape, and whether it is a cell |
    | size, dtype, constant | that |
    | union, tuple | specs, among which a tuple may have a `Variadic` |
    | list, items | one spec: of a list, or of a tuple of any length |
    | instance | the class, and then its arguments |
    | callable | the result's spec, and then those of the parameters |
    | any, bool, float, self | none |
    """

    kind: str
    parts: tuple[Any, ...] = ()

    @property
    def mentions_tensors(self) -> bool:
        return self.kind == "tensor" or any(
            isinstance(each, Spec) and each.mentions_tensors for each in self.parts
        )


ANY: Final = Spec("any")


def of_annotation(m: Machine, node: ast.expr | None, scope: Scope) -> Spec:
    if node is None:
        return ANY
    spec: Spec = m.remembered((node, scope.module), lambda: read(m, _evaluated(m, node, scope), scope))
    return spec


def generic_scope(node: ast.AST, scope: Scope, m: Machine) -> Scope:
    """`scope`, with the type parameters that a definition lists in brackets."""
    if not (parameters := type_parameters(node)):
        return scope
    inner = Scope(scope.source, scope)
    for name, bound, variadic in parameters:
        limit = _evaluated(m, bound, scope) if bound else ()
        inner.fields[name] = TypeVariable(name, limit if isinstance(limit, tuple) else (limit,), variadic)
    return inner


def _evaluated(m: Machine, node: ast.expr, scope: Scope) -> Value:
    with m.quiet(), m.entered(Frame(scope, node)):
        try:
            return m.evaluate(m, node)
        except Dead:
            return External()


def read(m: Machine, value: Value, scope: Scope) -> Spec:
    return Reader(m, scope).spec(value)


class Reader:
    """`given` holds the arguments of the alias that is being read."""

    def __init__(
        self, m: Machine, scope: Scope, depth: int = 0, given: dict[str, Items] | None = None
    ) -> None:
        self._m, self._scope, self._depth, self._given = m, scope, depth, given or {}

    def _open(self, value: Value) -> tuple[Value, Items, "Reader"]:
        """A type's origin and arguments, past strings and aliases, and the reader for the arguments."""
        depth, scope, given = self._depth + 1, self._scope, self._given
        if depth > _DEEPEST * 2:
            return External(), (), self
        if isinstance(value, str):
            try:
                node = ast.parse(value.strip(), mode="eval").body
            except (SyntaxError, ValueError):
                return External(), (), self
            return Reader(self._m, scope, depth + 2, given)._open(_evaluated(self._m, node, scope))
        if isinstance(value, TypeVariable) and len(given.get(value.name, ())) == 1 and not value.variadic:
            return Reader(self._m, scope, depth)._open(given[value.name][0])
        if not isinstance(value, Form):
            return value, (), self
        inner = Reader(self._m, value.scope or scope, depth, given)
        if value.origin == ALIAS:
            return inner._open(value.args[0])
        if isinstance(value.origin, Form):
            alias = value.origin
            listed = alias.args[1:] if alias.origin == ALIAS else ()
            args = tuple(each for arg in value.args for each in self._substituted(arg))
            named = _assigned(list(listed) or variables_in(alias), args)
            return Reader(self._m, scope, depth, named)._open(alias)
        return value.origin, value.args, inner

    def _substituted(self, value: Value) -> Items:
        if isinstance(value, TypeVariable):
            return self._given.get(value.name, (value,))
        if isinstance(value, Form) and self._given:
            args = tuple(each for arg in value.args for each in self._substituted(arg))
            unpacks = value.origin == UNPACK and isinstance(value.args[0], TypeVariable)
            return args if unpacks and args != value.args else (Form(value.origin, args, value.scope),)
        return (value,)

    def spec(self, value: Value) -> Spec:
        origin, args, inner = self._open(value)
        path = origin.path if isinstance(origin, External) else ""
        if origin is None:
            return Spec("constant", (None,))
        if isinstance(origin, TypeVariable):
            if any(getattr(bound, "path", bound) in ("builtins.int", "int") for bound in origin.bounds):
                return Spec("size", (variable(origin.name),))
            return Spec("dtype", (self.dtype(origin),)) if self._choices(origin) else ANY
        if isinstance(origin, type):
            return Spec("dtype", (self.dtype(origin),))
        if isinstance(origin, Class) and origin.scope.source.module == "shaped.distributions" and args:
            # Its type arguments are those of one tensor that it holds.
            held = Spec("tensor", (inner.dtype(args[0]), inner.pattern(args[1:]), False))
            return Spec("instance", (origin, held))
        if isinstance(origin, Class):
            return Spec("instance", (origin, *map(inner.spec, args)))
        if path in _TENSORS:
            shape = inner.pattern(args[1:]) if args else (UNKNOWN_RANK,)
            return Spec(
                "tensor", (inner.dtype(args[0]) if args else ANY_DTYPE, shape, path != "shaped.Tensor")
            )
        if path in ("builtins.int", "shaped.Dyn") or path in ARITHMETIC:
            return Spec("size", (self.dim(value),))
        if path in _PLAIN:
            return Spec(_PLAIN[path])
        if path == "builtins.tuple" and isinstance(value, Form) and not args:
            return Spec("tuple")
        if not args:
            return ANY
        if path in _WRAPPERS:
            return inner.spec(args[0])
        if path == "typing.Literal":
            if len(args) > 1:
                return ANY
            return Spec("size" if is_dim(args[0]) else "constant", args)
        if path in ("typing.Union", "typing.Optional"):
            options = [inner.spec(each) for each in (*args, *[None] * (path == "typing.Optional"))]
            flat = [part for each in options for part in (each.parts if each.kind == "union" else [each])]
            return Spec("union", tuple(dict.fromkeys(flat)))
        if path in ("builtins.tuple", "typing.Tuple"):
            if args[-1] is ...:
                return Spec("items", (inner.spec(args[0]),))
            return Spec("tuple", tuple(part for each in args for part in inner._entry(each)))
        if path in _SEQUENCES:
            return Spec("list", (inner.spec(args[0]),))
        if path in ("builtins.type", "typing.Type"):
            return found if (found := inner.spec(args[0])).kind == "dtype" else ANY
        if path == "typing.Callable" and len(args) == 2:
            parameters = getattr(args[0], "fields", {}).get("items", ())
            return Spec("callable", (inner.spec(args[1]), *map(inner.spec, parameters)))
        return ANY

    def _entry(self, value: Value) -> Items:
        if isinstance(value, Form) and value.origin == UNPACK:
            return tuple(Spec("size", (each,)) if is_dim(each) else each for each in self.pattern((value,)))
        return (self.spec(value),)

    def shape(self, value: Value) -> Pattern:
        """The dims of `Shape[...]`, or the one dim of any other type."""
        origin, args, inner = self._open(value)
        listed = getattr(origin, "path", "") in ("shaped.Shape", "builtins.tuple")
        return inner.pattern(args) if listed else self.pattern((value,))

    def pattern(self, entries: Items) -> Pattern:
        found: list[Dim | Variadic] = []
        for entry in entries:
            origin, args, inner = self._open(entry)
            if origin != UNPACK or not args:
                found.append(UNKNOWN_RANK if entry is ... else self.dim(entry))
            elif isinstance(packed := args[0], TypeVariable):
                given = inner._given.get(packed.name)
                outer = Reader(self._m, self._scope, self._depth + 1)
                found += [Variadic(packed.name)] if given is None else outer.pattern(given)
            else:
                _, listed, inner = inner._open(packed)
                found += inner.pattern(listed) if listed and ... not in listed else [UNKNOWN_RANK]
        return tuple(found) if sum(isinstance(each, Variadic) for each in found) < 2 else (UNKNOWN_RANK,)

    def dim(self, value: Value) -> Dim:
        origin, args, inner = self._open(value)
        path = getattr(origin, "path", "")
        if isinstance(origin, TypeVariable):
            return variable(origin.name)
        if path == "typing.Literal" and len(args) == 1 and is_dim(args[0]):
            return args[0]
        if path in ARITHMETIC and len(args) == 2:
            try:
                return ARITHMETIC[path](*map(inner.dim, args))
            except ZeroDivisionError:
                return DYNAMIC
        return origin if is_dim(origin) else DYNAMIC

    def dtype(self, value: Value) -> StaticDType:
        origin = self._open(value)[0]
        choices = self._choices(value) or dtypes.ALL
        if isinstance(origin, TypeVariable):
            return DTypeVariable(origin.name, "", choices)
        return choices[0] if len(choices) == 1 else DTypeVariable("", "", choices)

    def _choices(self, value: Value) -> tuple[type[dtypes.DType], ...]:
        origin, args, inner = self._open(value)
        if isinstance(origin, type):
            return tuple(each for each in dtypes.ALL if issubclass(each, origin))
        options = origin.bounds if isinstance(origin, TypeVariable) else args if origin == UNION else ()
        allowed = {each for option in options for each in inner._choices(option)}
        return tuple(each for each in dtypes.ALL if each in allowed)


def variables_in(value: Value) -> list[TypeVariable]:
    if isinstance(value, TypeVariable):
        return [value]
    args = value.args if isinstance(value, Form) else ()
    return list(dict.fromkeys(each for arg in args for each in variables_in(arg)))


def _assigned(parameters: list[TypeVariable], args: Items) -> dict[str, Items]:
    given = {}
    for position, parameter in enumerate(parameters):
        count = len(args) - (len(parameters) - position - 1) if parameter.variadic else 1
        given[parameter.name], args = args[:count], args[count:]
    return given
