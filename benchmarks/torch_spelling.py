"""Rewrites an example model in PyTorch, with its shape annotations in the notation of Pyrefly.

It covers the calls that the example models make. Shapes carry over, and values need not: the scale of a random
draw, the sum of a `Residual` and the optimizer are left out. Each statement comes out on one line.
"""

import ast

import torch

HEADER = """\
from __future__ import annotations
from typing import TypeVar
import torch
import torch.nn.functional as F
from einops import rearrange
from shape_extensions import Int, IntTuple, IntVar
from torch import Tensor, nn
"""

DTYPES = {"boolean": "bool", "f32": "float32", "i64": "int64"}
KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "start_axis": "start_dim"}
NAMES = {
    "Residual": "Sequential",
    "__call__": "forward",
    "broadcast_like": "expand",
    "concat": "cat",
    "normal": "randn",
    "permutation": "randperm",
    "reshape_like": "reshape",
    "select": "index_select",
    "to_dtype": "to",
    "uniform": "rand",
}
FUNCTIONAL = set(vars(torch.nn.functional)) - {"sigmoid", "softmax"}
NOT_METHODS = {"gelu": "F.gelu", "rearrange": "rearrange", "silu": "F.silu"}
OPERATORS = {"Add": ast.Add, "Div": ast.FloorDiv, "Mul": ast.Mult, "Sub": ast.Sub}


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def first_name(node: ast.AST) -> str:
    """`a`, for `a.b(c).d`."""
    return ast.unparse(node).partition(".")[0]


def dim(node: ast.expr) -> ast.expr:
    match node:
        case ast.Subscript(value=ast.Name(id="L"), slice=size):
            return size
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Tuple(elts=[left, right])):
            return ast.BinOp(dim(left), OPERATORS[name](), dim(right))
    return node


class Translator(ast.NodeTransformer):
    def __init__(self) -> None:
        self.dim_variables: set[str] = set()

    def visit_Import(self, node: ast.Import) -> ast.AST | None:
        return None if node.names[0].name == "shaped" else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if node.module == "shaped" else node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for method in node.body:
            if isinstance(method, ast.FunctionDef):
                if method.name == "__call__":
                    method.name = "forward"
                if method.name == "__init__" and node.bases and "super().__init__" not in ast.unparse(method):
                    method.body.insert(0, ast.Expr(expression("super().__init__()")))
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg | ast.AnnAssign) -> ast.AST:
        if isinstance(node.annotation, ast.Name) and node.annotation.id in self.dim_variables:
            node.annotation = expression(f"Int[{node.annotation.id}]")
        return self.generic_visit(node)

    visit_AnnAssign = visit_arg

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if ast.unparse(node.value) != "Tensor":
            return self.generic_visit(node)
        dims = node.slice.elts[1:] if isinstance(node.slice, ast.Tuple) else []
        return ast.Subscript(node.value, ast.List([dim(each) for each in dims]))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return expression(f"torch.{DTYPES[node.id]}") if node.id in DTYPES else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = ast.unparse(node.value)
        if owner == "sh":
            name = (DTYPES | NAMES).get(node.attr, node.attr)
            return expression(f"{'F' if name in FUNCTIONAL else 'torch'}.{name}")
        if node.attr == "assign":
            return expression(f"{ast.unparse(self.visit(node.value))}.data.copy_")
        if owner not in ("self", "self.rng"):
            node.attr = NAMES.get(node.attr, node.attr)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        if first_name(node.value) == "optim":
            return None
        match node.value:
            case ast.Call(func=ast.Name(id="TypeVar"), args=[ast.Constant(value=str() as name)]):
                self.dim_variables.add(name)
                node.value = expression(f"IntVar({name!r})")
            case ast.Call(func=ast.Name(id="TypeVarTuple"), args=[ast.Constant(value=str() as name)]):
                node.value = expression(f"TypeVar({name!r}, bound=IntTuple)")
            case ast.Call(func=ast.Attribute(value=target, attr="index_put"), args=[key, value]) as call:
                place = ast.Subscript(target, key)
                node = ast.AugAssign(place, ast.Add(), value) if call.keywords else ast.Assign([place], value)
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if ast.unparse(node).startswith("optimizer.step("):
            return ast.Expr(expression("loss.backward()"))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if first_name(node) == "np":
            return node
        self.generic_visit(node)
        for keyword in node.keywords:
            keyword.arg = KEYWORDS.get(keyword.arg, keyword.arg)
        options = {keyword.arg: keyword for keyword in node.keywords}
        if not isinstance(node.func, ast.Attribute):
            return node
        match node.func.attr, node.args:
            case name, _ if name in NOT_METHODS and ast.unparse(node.func.value) != "F":
                return ast.Call(expression(NOT_METHODS[name]), [node.func.value, *node.args], node.keywords)
            case "transpose", []:
                node.args = [expression("-2"), expression("-1")]
            case "randn", _:
                node.keywords = []
            case "roll", _:
                options["dim"].arg = "dims"
            case "tensor", [data, dtype]:
                node.args, node.keywords = [data], [ast.keyword("dtype", dtype)]
            case "categorical", [logits]:
                return expression(f"torch.distributions.Categorical(logits={ast.unparse(logits)}).sample()")
            case "cross_entropy", [logits, target] if "dim" in options:
                swap = ast.Call(
                    ast.Attribute(logits, "transpose"), [expression("1"), options["dim"].value], []
                )
                node.args, node.keywords = [swap, target], []
        return node


def in_torch(source: str) -> str:
    return HEADER + ast.unparse(ast.fix_missing_locations(Translator().visit(ast.parse(source)))) + "\n"
