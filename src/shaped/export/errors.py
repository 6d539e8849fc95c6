"""The error of an export that cannot be made."""

from shaped.graph.nodes import Node


class ExportError(RuntimeError):
    """A function does something that the format cannot hold. Nothing has been written."""


def unsupported(node: Node, form: str, line: str = "") -> ExportError:
    """The refusal of one op. `line` stands in where the node is part of a library function."""
    dtypes = " and ".join(dict.fromkeys(str(each.signature.dtype) for each in node.inputs))
    return ExportError(f"cannot export {node.op} of {dtypes} to {form}: it is called at {line or node.line}")
