"""The GPU's side of `shaped.runtime.interface.Runtime`."""

from shaped.runtime.cuda import arrays
from shaped.runtime.cuda.executable import Executable

HAS_LOOPS = HAS_DYNAMIC_SIZES = False

build, allocator, is_ready = Executable, arrays.allocator, arrays.is_ready
