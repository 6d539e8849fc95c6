"""Parses `class Block[D: int]` and `type Row = ...` on Python 3.11 too, since mypy can check them there."""

import ast
import io
import tokenize
from typing import NamedTuple


class TypeParameter(NamedTuple):
    name: str
    bound: ast.expr | None
    variadic: bool


def type_parameters(node: ast.AST) -> list[TypeParameter]:
    return [
        each
        if isinstance(each, TypeParameter)
        else TypeParameter(each.name, getattr(each, "bound", None), type(each).__name__ == "TypeVarTuple")
        for each in getattr(node, "type_params", ())
    ]


def parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        if hasattr(ast, "TypeAlias"):
            raise
    lines = [list(line) for line in io.StringIO(text)]
    found = _blank_parameters(list(tokenize.generate_tokens(io.StringIO(text).readline)), lines)
    tree = ast.parse("".join(map("".join, lines)))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign) and node.lineno in found:
            vars(node)["type_params"] = found[node.lineno]
    return tree


def _blank_parameters(
    tokens: list[tokenize.TokenInfo], lines: list[list[str]]
) -> dict[int, list[TypeParameter]]:
    """Replace the new syntax by spaces, so that positions stay, and return the parameters on each line."""
    found: dict[int, list[TypeParameter]] = {}
    for at, (keyword, name, after) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        if keyword.string not in ("def", "class", "type") or name.type != tokenize.NAME:
            continue
        row, column = keyword.start
        if keyword.string == "type" and after.string in ("[", "="):
            lines[row - 1][column : name.end[1]] = name.string.ljust(name.end[1] - column)
        if after.string != "[":
            continue
        depth, words = 0, []
        for token in tokens[at + 2 :]:
            depth += (token.string in ("[", "(")) - (token.string in ("]", ")"))
            words.append(";" if depth == 1 and token.string == "," else token.string)
            blank = "\\\n" if token.type == tokenize.NL else " " * len(token.string)
            lines[token.start[0] - 1][token.start[1] : token.end[1]] = blank
            if not depth:
                break
        found[row] = [_parameter(each) for each in "".join(words[1:-1]).split(";") if each.strip()]
    return found


def _parameter(text: str) -> TypeParameter:
    name, _, bound = text.strip().partition("=")[0].partition(":")
    return TypeParameter(
        name.lstrip("*"), ast.parse(bound, mode="eval").body if bound else None, name[0] == "*"
    )
