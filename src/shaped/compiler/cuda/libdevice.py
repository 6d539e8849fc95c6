"""What libm does for the CPU's kernels, NVIDIA's libdevice does for a GPU's."""

from functools import cache
from importlib import import_module
from pathlib import Path

from shaped.compiler.codegen.builder import Function, Index, IRValue, as_value
from shaped.errors import DeviceError

PREFIX = "__nv_"


class DeviceFunction(Function):
    """Calls libdevice where LLVM's NVPTX target has no instruction, or an inexact one."""

    def binary(self, operation: str, left: IRValue, right: Index) -> IRValue:
        if operation == "frem":
            return self._library("fmod", left, as_value(right, left.type))
        return super().binary(operation, left, right)

    def intrinsic(self, name: str, *arguments: IRValue) -> IRValue:
        if name in ("sin", "cos", "pow"):
            return self._library(name, *arguments)
        return super().intrinsic(name, *arguments)

    def _library(self, name: str, *arguments: IRValue) -> IRValue:
        type = arguments[0].type
        return self.call(PREFIX + name + "f" * (type.scalar == "float"), type, *arguments)


@cache
def bitcode() -> bytes:
    try:
        return Path(import_module("cuda.pathfinder").find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"cannot compile for 'cuda' without libdevice: install shaped's 'cuda' extra ({error})"
        ) from None
