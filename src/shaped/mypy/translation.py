"""From mypy's types to the values that rules take, and back."""

from collections.abc import Iterable, Sequence
from functools import reduce

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import MypyFile, TypeInfo
from mypy.types import (
    AnyType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeTranslator,
    TypeType,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    flatten_nested_unions,
    get_proper_type,
    get_proper_types,
)

from shaped import dtypes
from shaped.dtypes import DType
from shaped.mypy import names
from shaped.mypy.queries import is_arithmetic, is_size_variable, is_tensor
from shaped.mypy.values import Either, Opaque, Repeated, StaticTensor, UnknownFloat, is_dim
from shaped.shapes import arithmetic
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, variable
from shaped.shapes.dtype_solving import ANY_DTYPE, DTypeVariable, StaticDType
from shaped.shapes.polynomials import Atom, Monomial, Polynomial, Variable
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic

ANY = AnyType(TypeOfAny.special_form)

_OPERATIONS = {marker.__name__: operation for marker, operation in arithmetic.OPERATIONS.items()}
_LISTS = ("builtins.list", "typing.Sequence")


def identity(type_variable: TypeVarLikeType) -> tuple[str, str]:
    """The name and scope under which a type variable appears in values."""
    key = type_variable.id
    return type_variable.name.rpartition(".")[2], f"{key.namespace}:{key.raw_id}:{key.meta_level}"


class Translator:
    """Translates the types of one call, and remembers their variables for the way back.

    Once it has read an `Any` where a size belongs it is `gradual`, and writes dynamic dims as `Any`
    rather than `int`. So ignorance, above all after an error, never causes a second error.
    """

    def __init__(self, modules: dict[str, MypyFile]) -> None:
        self.gradual = False
        self._modules = modules
        self._variables: dict[tuple[str, str], TypeVarLikeType] = {}

    def read(self, source: Type) -> object:
        proper = get_proper_type(source)
        if isinstance(proper, Instance):
            return self._read_instance(proper)
        if isinstance(proper, LiteralType):
            return Opaque() if proper.is_enum_literal() else proper.value
        if isinstance(proper, TypeVarType):
            if is_size_variable(proper):
                return self.read_dim(proper)
            bound = self.read(proper.values[0] if proper.values else proper.upper_bound)
            return self.read_dtype(proper) if isinstance(bound, type | DTypeVariable) else bound
        if isinstance(proper, TupleType):
            return self.read_items(proper.items)
        if isinstance(proper, NoneType):
            return None
        if isinstance(proper, UnionType):
            return self._read_union(proper)
        if isinstance(proper, TypeType):
            return self._read_class(proper.item)
        if isinstance(proper, FunctionLike) and proper.is_type_obj():
            return self._read_class(get_proper_type(proper.items[0].ret_type))
        self.gradual |= isinstance(proper, AnyType)
        return Opaque()

    def read_items(self, items: Iterable[Type]) -> tuple[object, ...]:
        values: list[object] = []
        for item in get_proper_types(list(items)):
            if isinstance(item, UnpackType | AnyType):
                values += self.read_shape([item])
            else:
                values.append(self.read(item))
        return tuple(values)

    def read_dim(self, source: Type) -> Dim:
        proper = get_proper_type(source)
        if isinstance(proper, TypeVarType):
            return variable(*self._remember(proper))
        if isinstance(proper, Instance) and is_arithmetic(proper) and len(proper.args) == 2:
            try:
                return _OPERATIONS[proper.type.name](*map(self.read_dim, proper.args))
            except ZeroDivisionError:
                return DYNAMIC
        if is_dim(value := self.read(proper)):
            return value
        self.gradual = True
        return DYNAMIC

    def read_shape(self, items: Iterable[Type]) -> Pattern:
        shape: list[Dim | Variadic] = []
        for item in get_proper_types(list(items)):
            if not isinstance(item, UnpackType):
                shape.append(self.read_dim(item))
            elif isinstance(unpacked := get_proper_type(item.type), TypeVarTupleType):
                shape.append(Variadic(*self._remember(unpacked)))
            elif isinstance(unpacked, TupleType):
                shape += self.read_shape(unpacked.items)
            else:
                self.gradual = True
                shape.append(UNKNOWN_RANK)
        return tuple(shape)

    def read_dtype(self, source: Type) -> StaticDType:
        proper = get_proper_type(source)
        if isinstance(proper, TypeVarType):
            allowed = proper.values or [proper.upper_bound]
            return DTypeVariable(*self._remember(proper), self._dtypes_under(allowed))
        choices = self._dtypes_under([proper])
        return choices[0] if len(choices) == 1 else DTypeVariable("", "", choices)

    def read_tensor(self, tensor: Instance) -> StaticTensor:
        dtype, *dims = self.as_tensor(tensor).args
        return StaticTensor(self.read_dtype(dtype), self.read_shape(dims))

    def as_tensor(self, tensor: Instance) -> Instance:
        """An instance of a subclass, such as `Parameter`, as the `Tensor` that it is."""
        return map_instance_to_supertype(tensor, self.info(names.TENSOR))

    def _remember(self, type_variable: TypeVarLikeType) -> tuple[str, str]:
        key = identity(type_variable)
        self._variables[key] = type_variable
        return key

    def _dtypes_under(self, bounds: Sequence[Type]) -> tuple[type[DType], ...]:
        classes = tuple(
            getattr(dtypes, bound.type.name)
            if isinstance(bound, Instance) and bound.type.module_name == names.DTYPES
            else DType
            for bound in get_proper_types(flatten_nested_unions(bounds))
        )
        return tuple(dtype for dtype in dtypes.ALL if issubclass(dtype, classes))

    def _read_instance(self, instance: Instance) -> object:
        info = instance.type
        if instance.last_known_value is not None:
            return self.read(instance.last_known_value)
        if is_tensor(instance):
            return self.read_tensor(instance)
        if is_arithmetic(instance):
            return self.read_dim(instance)
        if info.module_name == names.DTYPES:
            return self.read_dtype(instance)
        if info.fullname == "builtins.bool":
            return Either(False, True)
        if info.has_base("builtins.int"):
            return DYNAMIC
        if info.has_base("builtins.float"):
            return UnknownFloat()
        if info.fullname in ("types.EllipsisType", "builtins.ellipsis"):
            return Ellipsis
        if info.fullname == "builtins.tuple" or info.fullname in _LISTS:
            [item] = self.read_items(instance.args)
            if info.fullname == "builtins.tuple" and is_dim(item):
                self.gradual = True
                return (UNKNOWN_RANK,)
            return Repeated(item)
        return Opaque()

    def _read_union(self, union: UnionType) -> object:
        members = get_proper_types(flatten_nested_unions(union.items))
        computed = [member for member in members if is_arithmetic(member)]
        if len(computed) == 1 and any(isinstance(member, AnyType) for member in members):
            # This is how a bare `Mul[H, K]` is annotated: see `annotations.py`.
            return self.read_dim(computed[0])
        values = [self.read(member) for member in members]
        if any(isinstance(member, AnyType) for member in members) and any(map(is_dim, values)):
            return DYNAMIC  # A size that is not known: see `attributes.py`.
        if len(values) == 1:
            return values[0]
        if all(map(is_dim, values)):
            return DYNAMIC
        if len(values) == 2:
            return Either(*values)
        if tensors := [value for value in values if isinstance(value, StaticTensor)]:
            self.gradual = True
            same = all(tensor.dtype == tensors[0].dtype for tensor in tensors)
            return StaticTensor(tensors[0].dtype if same else ANY_DTYPE, (UNKNOWN_RANK,))
        return Opaque()

    def _read_class(self, instance: ProperType) -> object:
        """The value of an expression that names a dtype or a `Shape[...]`."""
        bound = get_proper_type(instance.upper_bound) if isinstance(instance, TypeVarType) else instance
        if isinstance(instance, TypeVarType) and instance.values:
            bound = get_proper_type(instance.values[0])
        if isinstance(bound, Instance) and bound.type.fullname == names.SHAPE:
            return self.read_shape(bound.args)
        if isinstance(bound, AnyType) or (
            isinstance(bound, Instance) and bound.type.module_name == names.DTYPES
        ):
            return self.read_dtype(instance)
        return Opaque()

    def write(self, value: object) -> Type:
        if isinstance(value, StaticTensor):
            return Instance(
                self.info(names.TENSOR), [self.write_dtype(value.dtype), *self.write_items(value.shape)]
            )
        if isinstance(value, bool | int | str):
            return LiteralType(value, self.instance(f"builtins.{type(value).__name__}"))
        if isinstance(value, Symbolic):
            if value.polynomial is None:
                return ANY if self.gradual else self.instance("builtins.int")
            return self._write_polynomial(value.polynomial)
        if isinstance(value, tuple | list):
            return TupleType(self.write_items(value), self.instance("builtins.tuple", ANY))
        if isinstance(value, DTypeVariable) or (isinstance(value, type) and issubclass(value, DType)):
            return self.write_dtype(value)
        if value == Either(False, True):
            return self.instance("builtins.bool")
        return NoneType() if value is None else ANY

    def write_items(self, values: Iterable[object]) -> list[Type]:
        items: list[Type] = []
        for value in values:
            if not isinstance(value, Variadic):
                items.append(self.write(value))
            elif value == UNKNOWN_RANK:
                return [UnpackType(self.instance("builtins.tuple", ANY))]
            else:
                items.append(UnpackType(self._variables[value.name, value.scope]))
        if sum(isinstance(get_proper_type(item), UnpackType) for item in items) > 1:
            return self.write_items([UNKNOWN_RANK])
        return items

    def write_dtype(self, dtype: StaticDType) -> Type:
        if isinstance(dtype, DTypeVariable):
            return self._variables[dtype.name, dtype.scope] if dtype.name else ANY
        return self.instance(f"{names.DTYPES}.{dtype.__name__}")

    def _write_polynomial(self, polynomial: Polynomial) -> Type:
        total: Type | None = None
        for monomial, coefficient in sorted(polynomial, key=lambda term: term[1] < 0):
            term = self._write_term(monomial, abs(coefficient))
            if total is None and coefficient > 0:
                total = term
            else:
                operation = "Add" if coefficient > 0 else "Sub"
                total = self._apply(operation, self.write(0) if total is None else total, term)
        return self.write(0) if total is None else total

    def _write_term(self, monomial: Monomial, coefficient: int) -> Type:
        factors = [self.write(coefficient)] if coefficient != 1 or not monomial else []
        factors += map(self._write_atom, monomial)
        return reduce(lambda left, right: self._apply("Mul", left, right), factors)

    def _write_atom(self, atom: Atom) -> Type:
        if isinstance(atom, Variable):
            return self._variables[atom]
        return self._apply("Div", *map(self._write_polynomial, atom))

    def _apply(self, operation: str, *operands: Type) -> Type:
        return self.instance(f"{names.ARITHMETIC}.{operation}", *operands)

    def info(self, fullname: str) -> TypeInfo:
        module, _, name = fullname.rpartition(".")
        node = self._modules[module].names[name].node
        assert isinstance(node, TypeInfo), fullname
        return node

    def instance(self, fullname: str, *args: Type) -> Instance:
        return Instance(self.info(fullname), args)

    def simplify(self, source: Type) -> Type:
        """The type with its arithmetic in normal form: `Mul[L[4], L[8]]` becomes `L[32]`."""
        return source.accept(_Simplifier(self._modules))


class _Simplifier(TypeTranslator):
    def __init__(self, modules: dict[str, MypyFile]) -> None:
        super().__init__()
        self._modules = modules

    def visit_instance(self, t: Instance, /) -> Type:
        return self._normal_form(t) if is_arithmetic(t) else super().visit_instance(t)

    def visit_union_type(self, t: UnionType, /) -> Type:
        members = get_proper_types(t.items)
        if len(members) == 2 and is_arithmetic(members[0]) and isinstance(members[1], AnyType):
            return self._normal_form(members[0])
        return super().visit_union_type(t)

    def visit_type_alias_type(self, t: TypeAliasType, /) -> Type:
        return t if t.is_recursive else get_proper_type(t).accept(self)

    def _normal_form(self, size: Type) -> Type:
        translator = Translator(self._modules)
        return translator.write(translator.read_dim(size))
