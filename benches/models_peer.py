"""transformers' side of models.py: `FAMILY NAME`."""

import json
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
import transformers as tf

NEW_TOKENS = 32

Case = Callable[[int, int], Any]


def wave(*sizes: int) -> Any:
    return (torch.arange(torch.Size(sizes).numel()) * 0.01).sin().reshape(sizes)


def text(batch: int, length: int) -> Any:
    return (1000 + torch.arange(batch * length) * 37 % 9000).reshape(batch, length)


def generate(model: Any, given: Any, prompt: list[int]) -> Any:
    """A plain loop, which does less for each token than transformers' `generate`."""
    encoded, settings = model.get_encoder()(given), model.generation_config
    tokens, cache = [torch.tensor([prompt] * len(given))], None
    never, not_first = (
        torch.tensor(listed or [], dtype=torch.long)
        for listed in (settings.suppress_tokens, settings.begin_suppress_tokens)
    )
    for step in range(NEW_TOKENS):
        output = model(encoder_outputs=encoded, decoder_input_ids=tokens[-1], cache=cache)
        cache, logits = output.cache, output.logits[:, -1:]
        logits[..., never if step else torch.cat([never, not_first])] = -torch.inf
        tokens.append(logits.argmax(-1))
    return torch.cat(tokens[1:], 1)


def load(family: str, name: str) -> Case:
    if family == "vit":
        model = tf.AutoModelForImageClassification.from_pretrained(name)
        return lambda batch, side: model(wave(batch, 3, side, side)).logits
    if family == "roberta":
        model = tf.AutoModel.from_pretrained(name, add_pooling_layer=False)
        return lambda batch, length: model(text(batch, length)).last_hidden_state[:, 0]
    if family == "t5":
        model = tf.T5ForConditionalGeneration.from_pretrained(name)
        return lambda batch, length: generate(model, text(batch, length), [0])
    if family == "whisper":
        model = tf.WhisperForConditionalGeneration.from_pretrained(name)
        english = [50258, 50259, 50359, 50363]
        return lambda batch, frames: generate(model, wave(batch, 80, frames), english)
    kinds = {
        "tokens": tf.AutoModelForTokenClassification,
        "texts": tf.AutoModelForSequenceClassification,
    }
    model = kinds[family].from_pretrained(name)
    return lambda batch, length: model(text(batch, length)).logits


def main() -> None:
    tf.logging.disable_progress_bar()
    tf.logging.set_verbosity_error()
    run = torch.inference_mode()(load(*sys.argv[1:]))
    print(json.dumps(f"transformers {tf.__version__}"), flush=True)
    for line in sys.stdin:
        request, batch, length = line.split()
        start = perf_counter()
        result = run(int(batch), int(length))
        answer = [perf_counter() - start] if request == "time" else result.flatten().tolist()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
