"""Checkpoints: the state of a whole run in one safetensors file. docs/files.md describes the format."""

import zlib
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from shaped.core import cell
from shaped.core.cell import finish
from shaped.core.value import AnyTensor
from shaped.distributed import world
from shaped.errors import FileFormatError, StateError
from shaped.functional.generator import Generator, default_generator
from shaped.io.arrays import to_array
from shaped.io.atomic import AnyPath, spelled_out
from shaped.io.safetensors_format import load_with_metadata, save_safetensors
from shaped.nn.cells import current
from shaped.nn.state import Stateful

FORMAT = "shaped-checkpoint"
VERSION = 1

Part: TypeAlias = Stateful | Generator


class _RandomState(Stateful):
    def __init__(self, generator: Generator) -> None:
        self._generator = generator

    def state_dict(self) -> dict[str, AnyTensor]:
        return {"state": current(self._generator.get_state())}

    def _restore(self, matched: Mapping[str, AnyTensor]) -> None:
        self._generator.set_state(matched["state"])


def save_checkpoint(path: AnyPath, parts: Mapping[str, Part], *, step: int = 0) -> None:
    """Write the state of each part, and of the default generator, atomically. Under MPI only rank 0 writes.

    A part is a module, an optimizer, a schedule, an EMA, batches or a generator, under a name of your choice.
    `step` is any count of progress, which `load_checkpoint` returns.

    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> model = sh.nn.Linear(2, 2)
    >>> optimizer = sh.optim.Adam(model.parameters())
    >>> save_checkpoint(path, {"model": model, "optimizer": optimizer}, step=300)
    >>> load_checkpoint(path, {"model": model, "optimizer": optimizer})
    300
    """
    if isinstance(step, bool) or not isinstance(step, int | np.integer):
        raise TypeError(f"cannot save a checkpoint at step {step!r}: it must be an int")
    stateful = _with_random_state(parts)
    if world.rank():
        return
    with cell.lock:  # so that no other thread takes a step between two parts
        tensors = {
            f"{name}/{key}": tensor
            for name, part in stateful.items()
            for key, tensor in part.state_dict().items()
        }
    metadata = {"format": FORMAT, "version": str(VERSION), "step": str(step), "parts": ",".join(stateful)}
    save_safetensors(path, tensors, {**metadata, "crc32": _checksum(tensors)})


def load_checkpoint(path: AnyPath, parts: Mapping[str, Part], *, max_bytes: int | None = None) -> int:
    """Restore every part that is named, and the default generator, or else none. Returns the saved `step`.

    Parts of the file that are not named are left alone. Under MPI every rank must call this.
    """
    stateful = _with_random_state(parts)
    world.meet("loads a checkpoint")  # rank 0 may still be writing it
    tensors, step, saved = _read(path, max_bytes)
    matched, faults = {}, []
    for name, part in stateful.items():
        if name not in saved:
            faults.append(f"{name} is missing: the file has {', '.join(saved)}")
            continue
        prefix = f"{name}/"
        state = {key.removeprefix(prefix): each for key, each in tensors.items() if key.startswith(prefix)}
        matched[name], misfits = part._match(state)
        faults += [prefix + misfit for misfit in misfits]
    if faults:
        raise StateError(f"cannot load the checkpoint {spelled_out(path)!r}", faults)

    def restore() -> None:
        for name, part in stateful.items():
            part._restore(matched[name])

    finish(restore)
    return step


def _with_random_state(parts: Mapping[str, Part]) -> dict[str, Stateful]:
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"cannot make a checkpoint of a {type(parts).__name__}: name it, as in {{'model': model}}"
        )
    stateful: dict[str, Stateful] = {}
    for name, part in parts.items():
        if name == "random" or not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"cannot name a part of a checkpoint {name!r}: choose another identifier")
        if not isinstance(part, Stateful | Generator):
            raise TypeError(
                f"cannot keep {name} in a checkpoint: it is {type(part).__name__}, "
                "not a module, optimizer, schedule, EMA, batches or generator"
            )
        stateful[name] = _RandomState(part) if isinstance(part, Generator) else part
    return {**stateful, "random": _RandomState(default_generator)}


def _read(path: AnyPath, max_bytes: int | None) -> tuple[dict[str, AnyTensor], int, list[str]]:
    def refusal(cause: str) -> FileFormatError:
        return FileFormatError(f"cannot load {spelled_out(path)!r} as a checkpoint: {cause}")

    tensors, metadata = load_with_metadata(path, max_bytes)
    if metadata.get("format") != FORMAT:
        raise refusal("it holds plain weights; use model.load_state_dict(load_safetensors(path))")
    if metadata.get("version") != str(VERSION):
        raise refusal(
            f"it has version {metadata.get('version')}, and this release reads {VERSION}; upgrade shaped"
        )
    if metadata.get("crc32") != _checksum(tensors):
        raise refusal("it is damaged: its checksum is wrong")
    try:
        return tensors, int(metadata["step"]), metadata["parts"].split(",")
    except (KeyError, ValueError):
        raise refusal("its metadata is damaged") from None


def _checksum(tensors: Mapping[str, AnyTensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(to_array(tensors[name]).reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"
