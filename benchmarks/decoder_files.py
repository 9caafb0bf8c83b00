"""A language model's files: ONNX with a growing cache, in float32 and in 4 bits, and GGUF.

The ONNX inputs are `input_ids`, `attention_mask`, `position_ids` and `past_key_values.N.key` and
`.value`. The outputs are the last token's `logits`, and `present.N.key` and `.value`.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

PRETRAINED = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
NAMES = [*PRETRAINED, "tiny-llama"]
_GROUP_SIZE = 32


def _network(name: str) -> Any:
    import torch
    import transformers

    if name in PRETRAINED:
        load = transformers.AutoModelForCausalLM.from_pretrained
        return load(PRETRAINED[name], dtype=torch.float32).eval()
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.1,
    )
    return transformers.LlamaForCausalLM(config).eval()


def _with_flat_cache(network: Any) -> Any:
    import torch
    from transformers import DynamicCache

    class FlatCache(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> list[Any]:
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, layer)
            result = self.network(
                input_ids=ids,
                attention_mask=mask,
                position_ids=positions,
                past_key_values=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
            return [result.logits, *present]

    return FlatCache().eval()


def _export(network: Any, path: Path) -> None:
    import torch

    config = network.config
    layers = range(config.num_hidden_layers)
    parts = [f"{layer}.{part}" for layer in layers for part in ("key", "value")]
    # The exporter takes a sample's size of 1 as fixed, and equal sizes as one.
    batch, new, past = 2, 3, 5
    cache_shape = (batch, config.num_key_value_heads, past, config.head_dim)
    samples = (
        torch.ones((batch, new), dtype=torch.int64),
        torch.ones((batch, past + new), dtype=torch.int64),
        torch.arange(past, past + new).repeat(batch, 1),
        [torch.zeros(cache_shape) for _ in parts],
    )
    open_sizes = (
        {0: "batch_size", 1: "sequence_length"},
        {0: "batch_size", 1: "total_sequence_length"},
        {0: "batch_size", 1: "sequence_length"},
        [{0: "batch_size", 2: "past_sequence_length"} for _ in parts],
    )
    past_names = [f"past_key_values.{part}" for part in parts]
    with torch.no_grad():
        program = torch.onnx.export(
            _with_flat_cache(network),
            samples,
            input_names=["input_ids", "attention_mask", "position_ids", *past_names],
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_shapes=open_sizes,
            verbose=False,
        )
    program.save(path, external_data=False)


def _fold_transposed_weights(graph: Any) -> None:
    """The quantizer skips an output layer that is a `Transpose` of the embeddings."""
    from onnx import numpy_helper

    weights = {each.name: each for each in graph.initializer}
    for node in [each for each in graph.node if each.op_type == "Transpose"]:
        if node.input[0] in weights:
            order = list(node.attribute[0].ints) if node.attribute else None
            moved = np.transpose(numpy_helper.to_array(weights[node.input[0]]), order)
            graph.initializer.append(numpy_helper.from_array(moved, node.output[0]))
            graph.node.remove(node)


def _quantize(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source)
    _fold_transposed_weights(model.graph)
    quantizer = MatMulNBitsQuantizer(
        model, block_size=_GROUP_SIZE, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path, format="protobuf")


def _write_gguf(network: Any, path: Path) -> None:
    """For timing only: it has no vocabulary, and the rotated pairs are not put in llama's order."""
    import gguf

    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("none")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    four_bits = gguf.GGMLQuantizationType.Q4_0
    for name, weight in network.named_parameters():
        values, own_name = weight.detach().numpy(), names.get_name(name, (".weight",))
        if values.ndim == 1:
            writer.add_tensor(own_name, values)
        else:
            writer.add_tensor(own_name, gguf.quantize(values, four_bits), raw_dtype=four_bits)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _make(name: str, suffix: str, folder: Path) -> None:
    unfinished = folder / f"unfinished-{name}{suffix}"
    if suffix == ".onnx":
        _export(_network(name), unfinished)
    elif suffix == "-q4.onnx":
        _quantize(file_of(name, ".onnx", folder), unfinished)
    else:
        _write_gguf(_network(name), unfinished)
    unfinished.rename(folder / f"{name}{suffix}")


def file_of(name: str, suffix: str, folder: Path) -> Path:
    """The file that ends in `.onnx`, `-q4.onnx` or `-q4.gguf`. It is made once, and kept."""
    path = folder / f"{name}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, __file__, name, "--out", str(folder), f"--make={suffix}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--out", type=Path, default=Path("build/decoder"), help="a folder")
    parser.add_argument("--make", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.make:
        return _make(options.name, options.make, options.out)
    for suffix in (".onnx", "-q4.onnx"):
        print(file_of(options.name, suffix, options.out), flush=True)


if __name__ == "__main__":
    main()
