"""Gives `Add`, `Sub`, `Mul`, `Div` and `Dyn` their meaning in annotations."""

from mypy.nodes import MypyFile
from mypy.plugin import AnalyzeTypeContext
from mypy.typeanal import TypeAnalyser
from mypy.types import AnyType, PlaceholderType, Type, TypeVarType, UnboundType, UnionType, get_proper_type

from shaped.mypy import names
from shaped.mypy.codes import SHAPE
from shaped.mypy.queries import is_arithmetic, is_int, is_static_size, walk
from shaped.mypy.translation import ANY, Translator


def analyze(modules: dict[str, MypyFile], fullname: str, context: AnalyzeTypeContext) -> Type:
    """Put arithmetic in normal form, so that mypy's own comparison finds `Mul[H, D]` equal to `Mul[D, H]`."""
    translator = Translator(modules)
    if fullname == names.DYN:
        return translator.instance("builtins.int")
    analyzer = context.api
    assert isinstance(analyzer, TypeAnalyser)
    name = fullname.rpartition(".")[2]
    operands = analyzer.anal_array(context.type.args)
    written = translator.instance(f"{names.ARITHMETIC}.{name}", *operands)
    if len(operands) == 2 and any(isinstance(each, PlaceholderType | UnboundType) for each in walk(written)):
        return written  # mypy analyzes this annotation again when its names are ready.
    if len(operands) != 2 or not all(map(_is_size, operands)):
        analyzer.fail(f"{name} takes two dims, as in {name}[H, L[2]]", context.context, code=SHAPE)
        return ANY
    normal = translator.simplify(written)
    if analyzer.nesting_level == 0 and not analyzer.defining_alias and is_arithmetic(get_proper_type(normal)):
        # mypy calls `h * k` an int, which must still be assignable to a bare `Mul[H, K]`.
        return UnionType([normal, ANY])
    return normal


def _is_size(operand: Type) -> bool:
    proper = get_proper_type(operand)
    return isinstance(proper, AnyType | TypeVarType) or is_int(proper) or is_static_size(proper)
