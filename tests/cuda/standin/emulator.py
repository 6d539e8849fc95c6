"""Runs the IR of a module of kernels on the CPU, one thread after another.

A block runs once for each barrier, and once more: in round `n` every thread starts afresh and stops at its
barrier `n`. That is sound because a kernel writes to global memory only after its last barrier. Shared memory
starts as NaNs, and blocks run last to first, so a missing barrier or a reliance on order gives wrong results.
"""

import ctypes
import re

from shaped.compiler.cpu.engine import object_code
from shaped.runtime.cpu.linking import link

_RUNTIME = """
@tid = internal global i32 0
@ctaid = internal global i32 0
@barriers_left = internal global i32 0
@thread_start = internal global [128 x i64] zeroinitializer, align 16
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn

define internal void @barrier() {
  %left = load volatile i32, ptr @barriers_left
  %stops = icmp eq i32 %left, 0
  br i1 %stops, label %stop, label %pass
stop:
  call void @_longjmp(ptr @thread_start, i32 1)
  unreachable
pass:
  %fewer = sub i32 %left, 1
  store volatile i32 %fewer, ptr @barriers_left
  ret void
}

; 1 if the thread stopped at a barrier, and 0 if it ended.
define internal i32 @thread(ptr %entry, ptr %arguments) noinline {
  %stopped = call i32 @_setjmp(ptr @thread_start) returns_twice
  %starts = icmp eq i32 %stopped, 0
  br i1 %starts, label %run, label %end
run:
  call void %entry(ptr %arguments)
  br label %end
end:
  ret i32 %stopped
}

; 1 if only some threads of a block reach a barrier, which would hang a GPU.
define i32 @grid(ptr %entry, ptr %arguments, i32 %blocks, i32 %threads) {
start:
  br label %block
block:
  %after = phi i32 [%blocks, %start], [%number, %next_block]
  %number = sub i32 %after, 1
  store i32 %number, ptr @ctaid
  call void @llvm.memset.p0.i64(ptr addrspacecast (ptr addrspace(3) @partials to ptr), i8 -1, i64 SHARED, i1 0)
  br label %round
round:
  %passed = phi i32 [0, %block], [%more, %next_round]
  br label %thread
thread:
  %id = phi i32 [0, %round], [%next, %thread]
  %before = phi i32 [0, %round], [%waiting, %thread]
  store i32 %id, ptr @tid
  store i32 %passed, ptr @barriers_left
  %stopped = call i32 @thread(ptr %entry, ptr %arguments)
  %waiting = add i32 %before, %stopped
  %next = add i32 %id, 1
  %again = icmp ult i32 %next, %threads
  br i1 %again, label %thread, label %verdict
verdict:
  %ended = icmp eq i32 %waiting, 0
  br i1 %ended, label %next_block, label %next_round
next_round:
  %more = add i32 %passed, 1
  %together = icmp eq i32 %waiting, %threads
  br i1 %together, label %round, label %diverged
next_block:
  %done = icmp eq i32 %number, 0
  br i1 %done, label %finished, label %block
diverged:
  ret i32 1
finished:
  ret i32 0
}
"""
_GRID = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int)


class Emulated:
    def __init__(self, source):
        found = re.findall(r"define ptx_kernel void @(\w+)\((.*)\)", source)
        self.arities = {name: parameters.count("ptr") for name, parameters in found}
        shared = 8 * int(re.search(r"@partials = .*\[(\d+) x i64\]", source)[1])
        source = re.sub(r"declare .* @llvm\.nvvm\..*", "", source).replace("ptx_kernel", "")
        source = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"load i32, ptr @\1", source)
        source = source.replace("@llvm.nvvm.barrier0", "@barrier").replace("@__nv_", "@")
        entries = [_entry(name, arity) for name, arity in self.arities.items()]
        self._engine = link(
            object_code("\n".join([source, _RUNTIME.replace("SHARED", str(shared)), *entries]))
        )
        self._grid = _GRID(self._engine.get_function_address("grid"))

    def run(self, name, blocks, threads, addresses):
        assert len(addresses) == self.arities[name]
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        arguments = (ctypes.c_uint64 * len(addresses))(*addresses)
        diverged = self._grid(self._engine.get_function_address(f"enter_{name}"), arguments, blocks, threads)
        assert not diverged, "only some threads of a block reached a barrier"


def _entry(name, arity):
    lines = [
        f"%at{n} = getelementptr ptr, ptr %all, i32 {n}\n%p{n} = load ptr, ptr %at{n}" for n in range(arity)
    ]
    call = f"call void @{name}({', '.join(f'ptr %p{n}' for n in range(arity))})"
    return "\n".join([f"define void @enter_{name}(ptr %all) {{", *lines, call, "ret void", "}"])
