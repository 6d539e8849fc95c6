"""A function and its weights as files that run without this library."""

from shaped.export.errors import ExportError
from shaped.export.formats import native, onnx

__all__ = ["ExportError", "native", "onnx"]
