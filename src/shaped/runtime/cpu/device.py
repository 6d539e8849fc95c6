"""The CPU's side of `shaped.runtime.interface.Runtime`."""

from shaped.runtime.cpu import arrays
from shaped.runtime.cpu.executable import Executable

HAS_LOOPS = HAS_DYNAMIC_SIZES = True

build, allocator, is_ready = Executable, arrays.allocator, arrays.is_ready
