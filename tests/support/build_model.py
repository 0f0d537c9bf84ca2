"""Converts SmolLM2-135M-Instruct to GGUF, so that `llama-server` can serve a real model to the tests.

Usage: python tests/support/build_model.py OUT.gguf      (needs the `model` extra)
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (numpy cannot read the bfloat16 weights without it)
import numpy
from huggingface_hub import snapshot_download
from safetensors import safe_open

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
HYPERPARAMETERS = {
    "add_block_count": "num_hidden_layers",
    "add_context_length": "max_position_embeddings",
    "add_embedding_length": "hidden_size",
    "add_feed_forward_length": "intermediate_size",
    "add_head_count": "num_attention_heads",
    "add_head_count_kv": "num_key_value_heads",
    "add_layer_norm_rms_eps": "rms_norm_eps",
    "add_rope_freq_base": "rope_theta",
}


def add_vocabulary(writer, folder):
    tokens = [token for token, _, _ in gguf.BpeVocab(folder).all_tokens()]
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model(gguf.BpeVocab.tokenizer_model)
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer, folder, config):
    """llama.cpp rotates neighbouring rows of a head, where the checkpoint pairs row i with row i + half."""
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    paired = numpy.array([row // 2 + row % 2 * head // 2 for row in range(head)])
    with safe_open(folder / "model.safetensors", "numpy") as checkpoint:
        for name in checkpoint.keys():  # noqa: SIM118
            tensor = checkpoint.get_tensor(name)
            if name.split(".")[-2] in ("q_proj", "k_proj"):
                tensor = tensor[numpy.concatenate([start + paired for start in range(0, len(tensor), head)])]
            target = f"{names.get_name(name.removesuffix('.weight'))}.weight"
            writer.add_tensor(target, tensor.astype("float16" if tensor.ndim > 1 else "float32"))


def build(path):
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))
    config, partial = json.loads((folder / "config.json").read_bytes()), path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    for method, key in HYPERPARAMETERS.items():
        getattr(writer, method)(config[key])
    add_vocabulary(writer, folder)
    add_weights(writer, folder, config)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    partial.rename(path)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
