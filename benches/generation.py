"""Times greedy generation beside transformers, in turns within one run.

    python benches/generation.py [llama] [qwen2] [qwen3] [mistral]

`llama` is SmolLM2-135M. The others have random weights. Each side is a process that answers the
line `generate COUNT PROMPT -1 PROMPT ...` with the seconds to the first token of each prompt, and
the seconds for COUNT more.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from comparison.sides import Side

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEYS = [
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
]
# The blocks of Qwen2.5-0.5B and Qwen3-0.6B, and Mistral-7B's at a quarter of the width.
BLOCKS = {
    "qwen2": (896, 4864, 14, 2, 64),
    "qwen3": (1024, 3072, 16, 8, 128),
    "mistral": (1024, 3584, 8, 2, 128),
}
# The lengths of the prompts, and the tokens to decode.
LONG, ONE, EIGHT = ([512], 0), ([24], 32), ([8, 12, 16, 20, 24, 28, 32, 36], 32)


def build() -> str:
    command = "cargo bench --no-run --features models --bench generation --message-format json"
    lines = subprocess.check_output(command.split(), cwd=Path(__file__).parent).splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])


def write_random(family: str, folder: str) -> None:
    config = transformers.AutoConfig.for_model(
        family,
        **dict(zip(KEYS, BLOCKS[family], strict=True)),
        num_hidden_layers=8,
        vocab_size=32_000,
        tie_word_embeddings=True,
        sliding_window=256 if family == "mistral" else None,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def peer(source: str) -> None:
    """Serves transformers' side."""
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    print(json.dumps(f"transformers {transformers.__version__}"), flush=True)
    times: list[float] = []

    def note_time(_tokens: Any, scores: Any) -> Any:
        times.append(time.perf_counter())
        return scores

    for line in sys.stdin:
        count, *numbers = map(int, line.split()[1:])
        prompts = [list(row) for is_token, row in groupby(numbers, lambda n: n >= 0) if is_token]
        longest = max(map(len, prompts))
        padded = torch.tensor([[-1] * (longest - len(row)) + row for row in prompts])
        times[:] = [time.perf_counter()]
        with torch.inference_mode():
            model.generate(
                padded.clamp(min=0),
                attention_mask=padded >= 0,
                max_new_tokens=count + 1,
                do_sample=False,
                pad_token_id=0,
                logits_processor=[note_time],
            )
        print(json.dumps([times[1] - times[0], times[-1] - times[1]]), flush=True)


def request(lengths: list[int], count: int) -> str:
    random = np.random.default_rng(0)
    prompts = (" ".join(map(str, random.integers(100, 30_000, length))) for length in lengths)
    return f"generate {count} " + " -1 ".join(prompts)


def compare(program: str, family: str, source: str, threads: int, rounds: int) -> None:
    lines = [request(*case) for case in (LONG, ONE, EIGHT)]
    with (
        closing(Side("Tensure", [program, source], threads, {})) as ours,
        closing(Side("peer", [sys.executable, __file__, "--peer", source], threads, {})) as theirs,
    ):
        turns = [
            [[s.ask(line) for s in (ours, theirs)] for line in lines] for _ in range(rounds + 1)
        ]
    # The first round warms up.
    long, one, eight = np.median(turns[1:], axis=0)
    rates = LONG[0][0] / long[:, 0], ONE[1] / one[:, 1], len(EIGHT[0]) * EIGHT[1] / eight[:, 1]
    cells = [f"{own:.0f} | {other:.0f} | {own / other:.2f}" for own, other in rates]
    print(f"| {family} |", " | ".join(cells), f"| {rates[2][0] / rates[1][0]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", default=["llama", *BLOCKS])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--program", help="benches/generation.rs, if it is built already")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    if options.peer:
        peer(options.peer)
        return
    program = options.program or build()
    cases = (f"{case} | transformers | Ratio" for case in ("Prompt", "One text", "Eight texts"))
    print("| Tokens a second |", " | ".join(cases), "| Eight over one |\n" + "|---" * 11 + "|")
    for family in options.families:
        with tempfile.TemporaryDirectory() as folder:
            if family != "llama":
                write_random(family, folder)
            source = SMOLLM2 if family == "llama" else folder
            compare(program, family, source, options.threads, options.rounds)


if __name__ == "__main__":
    main()
