"""The guards of a scope and some of its sizes as one Python function, which each call at a new size runs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

from shaped.core.size_scope import SizeScope
from shaped.shapes.polynomials import Atom, Polynomial, Quotient

# From the values of a scope's inputs to the sizes; or to the number of the first guard that fails.
Formulas: TypeAlias = Callable[[Sequence[int]], tuple[int, ...] | int]


def formulas_source(scope: SizeScope, wanted: Sequence[Polynomial]) -> str:
    """The text of `Formulas`. It holds only numbers, and names that are made here."""
    names: dict[Atom, str] = {each: f"x{number}" for number, each in enumerate(scope.inputs)}
    lines = [f"[{', '.join(names.values())}] = inputs"]

    def name(atom: Atom) -> str:
        if atom not in names:
            if isinstance(atom, Quotient):
                value = f"({text(atom.numerator)}) // ({text(atom.denominator)})"
            else:
                function, operands = scope.definitions[atom]
                texts = [*map(text, operands)]
                value = f"{function}({', '.join(texts)})" if texts[1:] else texts[0]
            names[atom] = f"x{len(names)}"
            lines.append(f"{names[atom]} = {value}")
        return names[atom]

    def text(polynomial: Polynomial) -> str:
        terms = [
            [*map(name, atoms), *[str(scale)] * (scale != 1 or not atoms)] for atoms, scale in polynomial
        ]
        return " + ".join(map("*".join, terms)) or "0"

    # A guard comes before every division that relies on it.
    for number, (polynomial, relation) in enumerate(scope.guards):
        lines.append(f"if not {text(polynomial)} {relation} 0: return {number}")
    lines.append(f"return ({''.join([text(each) + ', ' for each in wanted])})")
    return "\n    ".join(["def formulas(inputs):", *lines])


@lru_cache(maxsize=256)
def formulas_of(source: str) -> Formulas:
    namespace: dict[str, Formulas] = {}
    exec(source, namespace)
    return namespace["formulas"]
