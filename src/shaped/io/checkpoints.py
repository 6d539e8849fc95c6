"""Checkpoints: the state of a whole run in one safetensors file. docs/files.md describes the format."""

import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from shaped.core import claims
from shaped.core.cell import finish
from shaped.core.value import AnyTensor
from shaped.distributed import world
from shaped.errors import FileFormatError, StateError
from shaped.functional.generator import default_generator
from shaped.io import version1
from shaped.io.arrays import to_array
from shaped.io.atomic import AnyPath, spelled_out
from shaped.io.parts import RANDOM, Part, RandomState, as_stateful
from shaped.io.safetensors_format import load_with_metadata, save_safetensors
from shaped.nn.members import Composite
from shaped.nn.state import Stateful

FORMAT = "shaped-checkpoint"
VERSION = 2

# For each optimizer and schedule, from the name in its keys to the `part/key` of that parameter.
Places: TypeAlias = dict[str, dict[str, str]]


class _Stored(NamedTuple):
    version: int
    step: int
    states: dict[str, dict[str, AnyTensor]]
    places: Places


def save_checkpoint(path: AnyPath, parts: Mapping[str, Part], *, step: int = 0) -> None:
    """Write the state of each part, and of the default generator, atomically. Under MPI only rank 0 writes.

    A part is a module, an optimizer, a schedule, an EMA, batches, a generator or a dict of parameters,
    under a name of your choice. `step` is any count of progress, which `load_checkpoint` returns.

    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> model = sh.nn.Linear(2, 2)
    >>> optimizer = sh.optim.Adam(model.parameters())
    >>> save_checkpoint(path, {"model": model, "optimizer": optimizer}, step=300)
    >>> load_checkpoint(path, {"model": model, "optimizer": optimizer})
    300
    """
    if isinstance(step, bool) or not isinstance(step, int | np.integer):
        raise TypeError(f"cannot save a checkpoint at step {step!r}: it must be an int")
    stateful = {**as_stateful(parts), RANDOM: RandomState(default_generator)}
    with claims.reading():  # so that no other thread takes a step between two parts
        tensors = {
            f"{name}/{key}": tensor
            for name, part in stateful.items()
            for key, tensor in part.state_dict().items()
        }
    if world.rank():
        return
    metadata = {"format": FORMAT, "version": str(VERSION), "step": str(step), "parts": ",".join(stateful)}
    metadata |= {"parameters": json.dumps(_places(stateful)), "crc32": _checksum(tensors)}
    save_safetensors(path, tensors, metadata)


def load_checkpoint(path: AnyPath, parts: Mapping[str, Part], *, max_bytes: int | None = None) -> int:
    """Restore every part that is named, or else none. Returns the saved `step`.

    The default generator is restored too, unless the parts are only weights: modules, EMAs and dicts.
    Parts of the file that are not named are left alone. Under MPI every rank must call this.
    """
    stateful = as_stateful(parts)
    if not all(part._is_weights for part in stateful.values()):
        stateful[RANDOM] = RandomState(default_generator)
    world.meet("loads a checkpoint")  # rank 0 may still be writing it
    stored = _read(path, max_bytes)
    states = {name: stored.states[name] for name in stateful if name in stored.states}
    if stored.version == 1:
        states = version1.upgraded(stateful, states)
    else:
        weights = _weights(stateful)
        for name, state in states.items():
            known = {
                own: weights[place] for own, place in stored.places.get(name, {}).items() if place in weights
            }
            states[name] = stateful[name]._adopted(state, known)
    matched, faults = {}, []
    for name, part in stateful.items():
        if name in states:
            matched[name], misfits = part._match(states[name])
            faults += [f"{name}/{misfit}" for misfit in misfits]
        else:
            faults.append(f"{name} is missing: the file has {', '.join(stored.states)}")
    if faults:
        raise StateError(f"cannot load the checkpoint {spelled_out(path)!r}", faults)

    def restore() -> None:
        for name, part in stateful.items():
            part._restore(matched[name])

    finish(restore)
    return stored.step


def _weights(parts: Mapping[str, Stateful]) -> dict[str, object]:
    modules = {name: part for name, part in parts.items() if isinstance(part, Composite)}
    return {f"{name}/{key}": held for name, part in modules.items() for key, held in part._cells().items()}


def _places(parts: Mapping[str, Stateful]) -> Places:
    place_of = {id(held): place for place, held in _weights(parts).items()}
    return {
        name: {own: place_of[id(each)] for own, each in named.items() if id(each) in place_of}
        for name, part in parts.items()
        if (named := part._parameter_names())
    }


def _read(path: AnyPath, max_bytes: int | None) -> _Stored:
    def refusal(cause: str) -> FileFormatError:
        return FileFormatError(f"cannot load {spelled_out(path)!r} as a checkpoint: {cause}")

    tensors, metadata = load_with_metadata(path, max_bytes)
    if metadata.get("format") != FORMAT:
        raise refusal("it holds plain weights; use model.load_state_dict(load_safetensors(path))")
    if (version := metadata.get("version")) not in ("1", str(VERSION)):
        raise refusal(f"it has version {version}, and this release reads up to {VERSION}; upgrade shaped")
    if metadata.get("crc32") != _checksum(tensors):
        raise refusal("it is damaged: its checksum is wrong")
    try:
        states: dict[str, dict[str, AnyTensor]] = {name: {} for name in metadata["parts"].split(",")}
        for full, tensor in tensors.items():
            name, key = full.split("/", 1)
            states[name][key] = tensor
        listed = {} if version == "1" else json.loads(metadata["parameters"])
        places = {name: {own: str(place) for own, place in each.items()} for name, each in listed.items()}
        return _Stored(int(metadata["version"]), int(metadata["step"]), states, places)
    except (AttributeError, KeyError, RecursionError, ValueError):
        raise refusal("its metadata is damaged") from None


def _checksum(tensors: Mapping[str, AnyTensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(to_array(tensors[name]).reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"
