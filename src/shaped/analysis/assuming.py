"""Makes the most general value that an annotation allows."""

import ast
from dataclasses import replace
from functools import partial

from shaped.analysis import calls, classes, layers, matching, specs
from shaped.analysis.machine import Dead, Machine
from shaped.analysis.specs import Spec
from shaped.analysis.values import (
    REAL,
    UNKNOWN,
    Cell,
    Choice,
    Class,
    Condition,
    DictValue,
    Doubt,
    Function,
    Instance,
    Native,
    Run,
    StaticTensor,
    Unknown,
    Value,
    new_list,
    undecided,
)
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, variable, variables
from shaped.shapes.dtype_solving import DTypeVariable, StaticDType
from shaped.shapes.polynomials import Variable
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic

RIGID = "checked"
"""The scope of the type variables of the function that is being checked."""

_DEEPEST = 4


class Assumer:
    """With `rigid`, the value is a parameter of the checked function, which must work for every argument.

    Otherwise a type variable that is not bound becomes a plain symbol, which may equal anything.
    """

    def __init__(
        self, m: Machine, bindings: "matching.Bindings", rigid: bool = False, depth: int = 0
    ) -> None:
        self._m, self._bindings, self._rigid, self._depth = m, bindings, rigid, depth
        self._doubt = Doubt.OPTION if rigid else Doubt.GUESS
        self._anonymous = False
        self._fixed: set[str] = set()

    def value(self, spec: Spec, name: str) -> Value:
        parts = spec.parts
        match spec.kind:
            case "tensor":
                tensor = StaticTensor(self.dtype(parts[0]), self.shape(parts[1], name))
                return Cell(tensor=tensor) if parts[2] else tensor
            case "size":
                return self._dim(parts[0], name)
            case "dtype":
                return self.dtype(parts[0])
            case "constant":
                return parts[0]
            case "bool":
                return undecided(self._doubt)
            case "float":
                return REAL
            case "union" if all(each.kind != "any" for each in parts):
                *others, made = [self.value(each, name) for each in parts]
                for other in others[::-1]:
                    # A caller chooses freely whether to give a value, but its kind may follow from others.
                    doubt = self._doubt if other is None or made is None else Doubt.GUESS
                    made = Choice(Condition(doubt), other, made)
                return made
            case "tuple":
                return tuple(
                    item
                    for i, each in enumerate(parts)
                    for item in (
                        self.shape((each,), name)
                        if isinstance(each, Variadic)
                        else [self.value(each, f"{name}[{i}]")]
                    )
                )
            case "list" | "items":
                items = (Run(self._item(parts[0], name), self._dim(DYNAMIC, f"len({name})")),)
                return new_list(items) if spec.kind == "list" else items
            case "callable":
                self._bind(spec)
                return Native(partial(_call_declared, spec, self._bindings, name))
            case "instance" if self._depth < _DEEPEST and not self._m.exhausted:
                return self.instance(parts[0], parts[1:], name)
        return UNKNOWN if self._anonymous else Unknown(self._m.symbol(name))

    def _item(self, spec: Spec, name: str) -> Value:
        """The items of a list share its type variables, but not its plain ints or its choices."""
        inner = Assumer(self._m, self._bindings, self._rigid, self._depth)
        inner._anonymous, inner._doubt, inner._fixed = True, Doubt.GUESS, self._fixed
        self._bind(spec)
        start = len(self._m.symbols)
        item = inner.value(spec, name)
        self._m.retired.update(self._m.symbols[start:])
        return item

    def _is_rigid(self, name: str) -> bool:
        return self._rigid or name in self._fixed

    def _bind(self, part: Value) -> None:
        """Give a value to each variable in a spec."""
        if isinstance(part, Spec | tuple):
            for each in part.parts if isinstance(part, Spec) else part:
                self._bind(each)
        elif isinstance(part, Variadic) and part.name and part not in self._bindings:
            self._bindings[part] = (
                Variadic(part.name, RIGID) if self._is_rigid(part.name) else UNKNOWN_RANK,
            )
        elif isinstance(part, DTypeVariable) and part.name and part not in self._bindings:
            self._bindings[part] = (
                replace(part, scope=RIGID) if self._is_rigid(part.name) else replace(part, name="")
            )
        elif isinstance(part, Symbolic):
            for each in sorted(variables(part)):
                if self._bindings.get(each, DYNAMIC) is DYNAMIC:
                    self._bindings[each] = (
                        variable(each.name, RIGID) if self._is_rigid(each.name) else self._m.symbol(each.name)
                    )

    def dtype(self, dtype: StaticDType) -> StaticDType:
        self._bind(dtype)
        found: StaticDType = self._bindings.get(dtype, dtype)
        return found

    def shape(self, pattern: Pattern, name: str) -> Pattern:
        self._bind(pattern)
        try:
            filled = matching.solution_of(self._m, self._bindings).apply(pattern)
        except ZeroDivisionError:
            return (UNKNOWN_RANK,)
        if self._anonymous:
            return filled
        return tuple(self._m.named(each, f"{name}.shape[{axis}]") for axis, each in enumerate(filled))

    def _dim(self, dim: Dim, name: str) -> Dim:
        [found] = self.shape((dim,), name) if dim is not DYNAMIC else [DYNAMIC]
        size: Dim = DYNAMIC if isinstance(found, Variadic) else found
        return size if self._anonymous else self._m.named(size, name)

    def instance(self, cls: Class, args: tuple[Spec, ...], name: str) -> Value:
        """An object whose constructor was given the most general arguments."""
        m = self._m
        own: matching.Bindings = {}
        given = {
            key: self.value(arg, name) for key, arg in zip(cls.parameters, args, strict=False) if arg.parts
        }
        own.update({Variable(key): value for key, value in given.items()})
        inner = Assumer(m, own, False, self._depth + 1)
        # A variable of the constructor alone is another than a method's, even if they have one name.
        if self._doubt is Doubt.OPTION:
            declares = name == "self" and ("__init__" in cls.fields or cls.is_record)
            inner._fixed = {*m.new_types, *(cls.parameters if declares else ())}
        inner._doubt = self._doubt
        if "typing.TypedDict" in cls.bases:
            fields = classes.record_fields(cls)
            return DictValue(
                entries={key: inner._field(owner, key, f"{name}[{key!r}]") for key, owner in fields}
            )
        made = Instance(cls)
        made.assumed = True
        prefix = "" if name == "self" else f"{name}."
        initializer = cls.find("__init__")
        with m.quiet():
            try:
                if isinstance(initializer, Function) and not classes.has_generated_init(cls):
                    keywords = inner.arguments(initializer, prefix) | layers.settings_from(cls, given)
                    calls.run_with(m, initializer, made, keywords, own)
                elif cls.is_record:
                    fields = classes.record_fields(cls)
                    classes.fill_record(
                        m, made, {key: inner._field(owner, key, prefix + key) for key, owner in fields}
                    )
            except Dead:
                return UNKNOWN
        for owner in cls.mro:
            for key, annotation in owner.annotations.items():
                fixed = any(word in ast.unparse(annotation) for word in ("Final", "ClassVar"))
                if key not in made.fields and not fixed and not owner.scope.source.is_library:
                    m.store(made, key, inner._field(owner, key, prefix + key))
        m.store(
            made,
            ("bindings", cls),
            classes.own_bindings(m, cls, own) | made.fields.get(("bindings", cls), {}),
        )
        return made

    def _field(self, owner: Class, key: str, name: str) -> Value:
        return self.value(specs.of_annotation(self._m, owner.annotations[key], owner.scope), name)

    def arguments(self, function: Function, prefix: str = "") -> dict[str, Value]:
        """A value for each parameter but the receiver."""
        made: dict[str, Value] = {}
        arguments = function.node.args
        listed = [*arguments.posonlyargs, *arguments.args][calls.takes_receiver(function) :]
        for parameter in (*listed, *arguments.kwonlyargs):
            spec = calls.parameter_spec(self._m, function, parameter)
            if function.scope.source.is_library and spec.kind != "size":
                spec = specs.ANY
            made[parameter.arg] = self.value(spec, prefix + parameter.arg)
        if arguments.vararg:
            item = calls.parameter_spec(self._m, function, arguments.vararg)
            made[arguments.vararg.arg] = self.value(Spec("items", (item,)), arguments.vararg.arg)
        if arguments.kwarg:
            made[arguments.kwarg.arg] = DictValue(entries=UNKNOWN)
        return made


def _call_declared(
    spec: Spec,
    bindings: "matching.Bindings",
    name: str,
    m: Machine,
    args: list[Value],
    kwargs: dict[str, Value],
) -> Value:
    """Call a function of which only the annotation is known."""
    result, *parameters = spec.parts
    pairs = enumerate(zip(parameters, args, strict=False), start=1)
    matching.conform(
        m, [matching.Claim(f'argument {n} of "{name}"', *pair) for n, pair in pairs], dict(bindings)
    )
    return Assumer(m, dict(bindings)).value(result, f"{name}()")
