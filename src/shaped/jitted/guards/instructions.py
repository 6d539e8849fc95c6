"""Which instructions of a function can touch state, and where in its frame their operands lie."""

import dis
import re
import sys
from functools import lru_cache
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias

Use: TypeAlias = Literal[
    "variable",
    "cell",
    "attribute",
    "inherited",
    "item",
    "written",
    "member",
    "truth",
    "items",
    "operator",
    "contents",
    "pattern",
    "call",
    "unpacked_call",
    "unknown",
]


class Access(NamedTuple):
    """What an instruction does with the objects in some `slots` of its frame.

    `name` is that of a variable or an attribute, and `keywords` those of a call's last arguments.
    """

    use: Use
    slots: range
    name: str = ""
    keywords: tuple[str, ...] = ()


# Each with how many operands it uses. None means all that it takes, to leave one result.
_USES: list[tuple[str, Use, int | None]] = [
    (r"(LOAD|STORE|DELETE)_(GLOBAL|NAME)|LOAD_FROM_DICT_OR_GLOBALS", "variable", 0),
    (r"\w+DEREF", "cell", 0),
    (r"(LOAD|STORE|DELETE)_ATTR|LOAD_METHOD|IMPORT_FROM", "attribute", 1),
    (r"LOAD_SUPER_ATTR", "inherited", 1),
    (r"BINARY_SUBSCR|BINARY_SLICE", "item", None),
    (r"(STORE|DELETE)_SUBSCR", "written", 2),
    (r"STORE_SLICE", "written", 3),
    (r"CONTAINS_OP", "member", 2),
    (r"\w*JUMP\w*_IF_(TRUE|FALSE)\w*|TO_BOOL|UNARY_NOT", "truth", 1),
    (r"GET_(\w*ITER|LEN|AWAITABLE)|UNPACK_\w+|LIST_EXTEND|(SET|DICT)_UPDATE|DICT_MERGE", "items", 1),
    (r"BEFORE_\w+|LOAD_SPECIAL", "items", 1),
    (r"MATCH_KEYS", "items", 2),
    (r"BINARY_OP", "operator", None),
    (r"COMPARE_OP|UNARY_\w+|FORMAT_\w+|CONVERT_VALUE", "contents", None),
    (r"MATCH_CLASS", "pattern", None),
    (r"CALL|CALL_KW", "call", None),
    (r"CALL_FUNCTION_EX", "unpacked_call", None),
]
# These only move references about, or go on with an object that one of the above has seen.
_INERT = re.compile(
    r"(LOAD|STORE|DELETE)_FAST\w*|LOAD_(\w*CONST\w*|SMALL_INT|CLOSURE|LOCALS|BUILD_CLASS|ASSERTION_ERROR)"
    r"|(BUILD|MAKE|POP|PUSH|JUMP|END|CHECK|RETURN|COPY|CALL_INTRINSIC|CLEANUP|PREP|WITH|SETUP)_\w+"
    r"|COPY|SWAP|NOP|NOT_TAKEN|RESUME|EXTENDED_ARG|IS_OP|FOR_ITER|GET_ANEXT|SEND|YIELD_VALUE|ASYNC_GEN_WRAP"
    r"|RAISE_VARARGS|RERAISE|LIST_APPEND|LIST_TO_TUPLE|SET_ADD|MAP_ADD|SET_FUNCTION_ATTRIBUTE|KW_NAMES"
    r"|IMPORT_NAME|MATCH_MAPPING|MATCH_SEQUENCE"
)
_LAST = re.compile(r"RETURN_(VALUE|CONST)|RAISE_VARARGS|RERAISE|JUMP_(FORWARD|BACKWARD)\w*")
_JUMPS = frozenset(dis.hasjrel)


def variable_count(code: CodeType) -> int:
    """The slots below the stack. An argument that a nested function uses has one slot, and two names."""
    return len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)


@lru_cache(maxsize=4096)
def accesses(code: CodeType) -> dict[int, Access]:
    """By the offset of the instruction."""
    bytecode, found, bottom = dis.Bytecode(code), {}, variable_count(code)
    instructions = list(bytecode)
    depths = stack_depths(bytecode, instructions)
    prefixes, previous = [], instructions[0]
    for instruction in instructions:
        prefixes.append(instruction.offset)
        if instruction.opname == "EXTENDED_ARG":  # A hook may hear of the prefix alone.
            continue
        if instruction.offset in depths and (
            access := _access(instruction, bottom + depths[instruction.offset])
        ):
            if previous.opname == "KW_NAMES" or instruction.opname == "CALL_KW":
                access = access._replace(keywords=code.co_consts[previous.arg or 0])
            found.update(dict.fromkeys(prefixes, access))
        prefixes, previous = [], previous if instruction.opname == "PRECALL" else instruction
    return found


def stack_depths(bytecode: dis.Bytecode, instructions: list[dis.Instruction]) -> dict[int, int]:
    """How many objects are on the stack before each instruction that can run."""
    positions = {each.offset: position for position, each in enumerate(instructions)}
    handlers = getattr(bytecode, "exception_entries", ())
    pending = [(0, 0), *[(each.target, each.depth + each.lasti + 1) for each in handlers]]
    depths: dict[int, int] = {}
    while pending:
        start, depth = pending.pop()
        for position in range(positions[start], len(instructions)):
            instruction = instructions[position]
            if instruction.offset in depths:
                break
            depths[instruction.offset] = depth
            if instruction.opcode in _JUMPS:
                pending.append((instruction.argval, depth + _growth(instruction, jump=True)))
            if _LAST.fullmatch(instruction.opname):
                break
            depth += _growth(instruction)
    return depths


def _growth(instruction: dis.Instruction, jump: bool = False) -> int:
    if instruction.opname == "RETURN_GENERATOR":  # It goes on with the value that is sent to it.
        return 1
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _access(instruction: dis.Instruction, top: int) -> Access | None:
    name, number = instruction.opname, instruction.arg or 0
    # Python 3.11 makes a call in two instructions, and the first counts the arguments as gone.
    if sys.version_info < (3, 12) and name in ("PRECALL", "CALL"):
        return Access("call", range(top - 2, top + number)) if name == "CALL" else None
    use, count = ("item", 2) if (name, instruction.argrepr) == ("BINARY_OP", "[]") else _use(name)
    if use is None:
        return None
    count = 1 - _growth(instruction) if count is None else count
    slots = range(number, number + 1) if use == "cell" else range(top - count, top - (name == "CALL_KW"))
    return Access(use, slots, name if use == "unknown" else instruction.argval)


@lru_cache(maxsize=256)
def _use(name: str) -> tuple[Use | None, int | None]:
    for pattern, use, count in _USES:
        if re.fullmatch(pattern, name):
            return use, count
    return None if _INERT.fullmatch(name) else "unknown", 0
