"""Continue a text, greedily, with a language model that was exported with a growing cache.

    pip install tokenizers
    python examples/generate_text.py model.onnx tokenizer.json "Once upon a time"

`python benchmarks/decoder_files.py smollm2` exports such a model. It runs untuned until you run
`metasched tune model.onnx --state auto`.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import metasched as ms


def following_tokens(compiled: ms.CompiledModel, prompt: list[int], count: int) -> Iterator[int]:
    state, new, seen = compiled.start(), prompt, 0
    for _ in range(count):
        total = seen + len(new)
        usual_inputs = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
            "use_cache_branch": np.array([seen > 0]),
        }
        logits = state.run({name: usual_inputs[name] for name in state.inputs})[0]
        new, seen = [int(logits[0, -1].argmax())], total
        yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="how many to write")
    options = parser.parse_args()

    tokenizer, stream = Tokenizer.from_file(options.tokenizer), DecodeStream()
    compiled = ms.compile_model(ms.load_onnx(options.model, state=True))
    prompt = tokenizer.encode(options.prompt).ids
    for token in prompt:
        print(stream.step(tokenizer, token) or "", end="")
    for token in following_tokens(compiled, prompt, options.tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
