"""SmolLM2 in llama.cpp, through the C interface of `llama-cpp-python`, which pip builds for this processor."""

import ctypes
import json
import logging
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

import shaped as sh


def write_gguf(name: str, kind: str, path: Path) -> None:
    """The model with its matrices in a format such as "Q4_0". As in `llama-quantize`, a tied table has 8 bits."""
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for key, stored in sh.io.load_safetensors(hf_hub_download(name, "model.safetensors"), mmap=True).items():
        weight = stored.numpy().astype(np.float32)
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, and not a head's two halves.
            weight = weight.reshape(-1, 2, half, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        own = "F32" if weight.ndim == 1 else "Q8_0" if "embed" in key and kind == "Q4_0" else kind
        packed = gguf.quantize(weight, gguf.GGMLQuantizationType[own])
        writer.add_tensor(names.get_name(key, (".weight",)), packed, raw_dtype=gguf.GGMLQuantizationType[own])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Reader:
    """A model and its cache of `capacity` tokens."""

    def __init__(self, path: Path, capacity: int, threads: int) -> None:
        import llama_cpp

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
        self._library = llama_cpp
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = capacity, threads, threads
        self._context = llama_cpp.llama_init_from_model(model, options)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def read(self, tokens: list[int], start: int, each: bool = False) -> np.ndarray:
        """The logits after the last of `tokens`, or after `each`. They follow the first `start` of the cache."""
        library, context = self._library, self._context
        library.llama_memory_seq_rm(library.llama_get_memory(context), 0, start, -1)
        given = (library.llama_token * len(tokens))(*tokens)
        batch = library.llama_batch_get_one(given, len(tokens))
        if each:
            batch.logits = (ctypes.c_int8 * len(tokens))(*[1] * len(tokens))
        if library.llama_decode(context, batch):
            raise RuntimeError("llama.cpp could not read the tokens")
        shape = (len(tokens), self._words) if each else (self._words,)
        return np.ctypeslib.as_array(library.llama_get_logits(context), shape)
