"""The names that a function's code uses, by how it uses them."""

import dis
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import dropwhile
from types import CodeType

_BY_NAME = frozenset({"getattr", "hasattr", "setattr"})
_REFLECTION = _BY_NAME | {"vars", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple"}
_BOOKKEEPING = frozenset({"EXTENDED_ARG", "PRECALL", "PUSH_NULL"})


@dataclass
class Mentions:
    """`called` attributes matter only if they can be called: `optimizer.step()` says nothing of a counter."""

    variables: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    # Attributes that it sets or asks about, and so that need not exist yet.
    possible: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    # The ways, such as `vars`, in which it reaches attributes whose names it computes.
    reflection: set[str] = field(default_factory=set)

    def include(self, other: "Mentions") -> None:
        for each in fields(self):
            getattr(self, each.name).update(getattr(other, each.name))


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """Those of a function and of the functions nested in it."""
    found = Mentions()
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _BOOKKEEPING]
    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if isinstance(name, CodeType):
            found.include(mentions(name))
        elif operation == "MATCH_CLASS":
            found.reflection.add("match")
        elif instruction.opcode not in dis.hasname:
            continue
        elif operation == "IMPORT_NAME":
            found.imported.add(name)
        elif name in _BY_NAME and (spelled := _spelled_attribute(instructions[position + 1 : position + 12])):
            found.possible.add(spelled)
        elif name in _REFLECTION:
            found.reflection.add(name)
        elif operation.endswith(("_GLOBAL", "_NAME", "_GLOBALS")):
            found.variables.add(name)
        elif operation == "STORE_ATTR":
            found.possible.add(name)
        else:
            (found.called if _is_method(instruction) else found.read).add(name)
    return found


@lru_cache(maxsize=4096)
def names(code: CodeType) -> frozenset[str]:
    """Every global and attribute that it names, which is much quicker to find."""
    return frozenset(code.co_names).union(*[names(x) for x in code.co_consts if isinstance(x, CodeType)])


def _is_method(instruction: dis.Instruction) -> bool:
    if sys.version_info >= (3, 12):
        return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)
    return instruction.opname == "LOAD_METHOD"


def _spelled_attribute(arguments: Sequence[dis.Instruction]) -> str | None:
    """The name in a call like `getattr(self.config, "dropout", 0.1)`, from the code of its arguments."""
    rest = list(dropwhile(lambda each: each.opname == "LOAD_ATTR", arguments[1:]))
    call = next((at for at, each in enumerate(rest) if each.opname == "CALL"), 0)
    if not call or rest[call].arg != call + 1 or not all(each.opname == "LOAD_CONST" for each in rest[:call]):
        return None
    return rest[0].argval if isinstance(rest[0].argval, str) else None
