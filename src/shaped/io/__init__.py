"""Tensors in files. Saving is atomic, and loading never runs code."""

from shaped.io.checkpoints import load_checkpoint, save_checkpoint
from shaped.io.numpy_formats import load_npy, load_npz, save_npy, save_npz
from shaped.io.safetensors_format import load_metadata, load_safetensors, save_safetensors

__all__ = [
    "load_checkpoint",
    "load_metadata",
    "load_npy",
    "load_npz",
    "load_safetensors",
    "save_checkpoint",
    "save_npy",
    "save_npz",
    "save_safetensors",
]
