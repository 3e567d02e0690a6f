"""Download SmolLM2-135M-Instruct and write it as a GGUF file, the format that llama.cpp loads.

Usage: python convert_to_gguf.py OUTPUT_PATH

conda-forge's llama.cpp does not include the upstream converter, which also needs PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - Registers bfloat16, the type of the weights, with NumPy.
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def write_hyperparameters(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_tokenizer(writer, model_directory):
    tokenizer = json.loads((model_directory / "tokenizer.json").read_text("utf-8"))
    token_ids = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.get)
    control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer)


def write_tensors(writer, model_directory, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    # For rotary embeddings, Transformers pairs row i of a head with row i + head_size / 2, and llama.cpp adjacent rows.
    row_order = np.arange(head_size).reshape(2, -1).T.ravel()
    for name, weights in load_file(model_directory / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights.reshape(-1, head_size, weights.shape[1])[:, row_order].reshape(weights.shape)
        data_type = np.float32 if weights.ndim == 1 else np.float16
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(data_type, order="C"))


def convert_model(output_path):
    model_directory = Path(snapshot_download(MODEL, allow_patterns=FILES))
    config = json.loads((model_directory / "config.json").read_text("utf-8"))
    writer = gguf.GGUFWriter(output_path, "llama")
    write_hyperparameters(writer, config)
    write_tokenizer(writer, model_directory)
    write_tensors(writer, model_directory, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert_model(sys.argv[1])
