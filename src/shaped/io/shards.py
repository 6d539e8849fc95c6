"""The files of a model that is stored as Hugging Face stores it: one safetensors file, or an index of several."""

import json
import os

from shaped.io.atomic import AnyPath, spelled_out
from shaped.io.reading import INDEX, format_of, reading

_IN_A_FOLDER = ("model.safetensors", "model.safetensors.index.json")


def shards_of(path: AnyPath) -> dict[str, list[str] | None]:
    """Each file, and the names of the tensors that an index expects in it."""
    name = spelled_out(path)
    name = next(filter(os.path.isfile, [os.path.join(name, each) for each in _IN_A_FOLDER]), name)
    if format_of(name) != INDEX:
        return {name: None}
    with reading(name, INDEX, RecursionError), open(name, "rb") as file:
        places = json.load(file).get("weight_map")
        if not isinstance(places, dict):
            raise ValueError("it has no weight_map")
        shards: dict[str, list[str]] = {}
        for key, shard in places.items():
            if not isinstance(shard, str) or os.path.basename(shard) != shard:
                raise ValueError(f"it puts {key!r} in {shard!r}, which is not a file beside it")
            shards.setdefault(os.path.join(os.path.dirname(name), shard), []).append(key)
        if missing := [os.path.basename(shard) for shard in shards if not os.path.exists(shard)]:
            raise ValueError(f"these shards are missing: {', '.join(missing)}")
        return {**shards}
