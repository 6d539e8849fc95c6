"""Compiles a function, and writes its three files."""

import os
import re
from contextlib import ExitStack

import numpy as np

from shaped.compiler.cpu.machine import target
from shaped.core.modes import setting
from shaped.export.to_native.entries import program
from shaped.export.to_native.header import header
from shaped.export.to_native.plan import planned
from shaped.export.to_native.targets import machine_for, object_file
from shaped.export.tracing import Exported
from shaped.io.atomic import AnyPath, replacing, spelled_out


def write(function: Exported, folder: AnyPath, name: str, cpu: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(f"cannot export under the name {name!r}: it must be an identifier in C")
    machine = machine_for(cpu)
    with setting(target, machine):
        plan = planned(function)
        module, fingerprint = program(function, plan, machine, name)
    code = object_file(module, machine, [f"{name}_{each}" for each in ("open", "run", "close")])
    text, stem = header(function, plan, name, cpu), os.path.join(spelled_out(folder), name)
    os.makedirs(spelled_out(folder), exist_ok=True)
    with ExitStack() as stack:
        paths = [stack.enter_context(replacing(f"{stem}.{suffix}")) for suffix in ("o", "h", "weights")]
        objects, declarations, weights = [stack.enter_context(open(each, "wb")) for each in paths]
        objects.write(code)
        declarations.write(text.encode())
        weights.write(fingerprint)
        for offset, array in plan.weights.items():
            weights.seek(offset)
            weights.write(array.reshape(-1).view(np.uint8).data)
        weights.truncate(plan.file_bytes)
