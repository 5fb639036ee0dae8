"""How fast llama.cpp decodes a model of Hugging Face's. It needs its programs, and `gguf`."""

import json
import os
import subprocess
import tempfile
from pathlib import Path


def _write(model, path):
    """Only speed is measured, so the file has no vocabulary, and keeps the order of features."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tokens_a_second(model, is_quantized, prompt_length, tokens):
    """The best of five runs, in float32 or in Q4_0."""
    with tempfile.TemporaryDirectory() as folder:
        _write(model, path := Path(folder, "float32.gguf"))
        if is_quantized:
            command = ["llama-quantize", "--pure", path, path := Path(folder, "4.gguf"), "Q4_0"]
            subprocess.run(command, check=True, capture_output=True)
        options = f"-p 0 -d {prompt_length} -n {tokens} -t {len(os.sched_getaffinity(0))} -o json"
        command = ["llama-bench", "-m", path, *options.split()]
        report = subprocess.run(command, check=True, capture_output=True).stdout
    return max(json.loads(report)[0]["samples_ts"])
