"""Times pretrained models beside transformers, in turns within one run.

    python benches/models.py [PART OF A MODEL'S NAME...]

Each side is a process that holds one model, and answers `time BATCH LENGTH` with the seconds for
one call, and `result BATCH LENGTH` with its result. The results must agree. Tensure's side also
answers `profile`. T5 and Whisper encode their input and then generate 32 greedy tokens.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from comparison.sides import Side
from quantized import medians

HERE = Path(__file__).parent
# A model's family, and each case's batch and length: in tokens, in pixels a side, or in frames.
CASES = {
    "google/vit-base-patch16-224": ("vit", [(1, 224), (4, 224)]),
    "FacebookAI/roberta-base": ("roberta", [(1, 16), (8, 128)]),
    "dslim/bert-base-NER": ("tokens", [(1, 16), (8, 128)]),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("texts", [(1, 16), (8, 128)]),
    "google-t5/t5-small": ("t5", [(1, 64), (8, 128)]),
    "google/flan-t5-small": ("t5", [(1, 64), (8, 128)]),
    "openai/whisper-tiny": ("whisper", [(1, 3000)]),
}


def build() -> str:
    command = "cargo bench --no-run --features models --bench models --message-format json"
    lines = subprocess.check_output(command.split(), cwd=HERE).splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])


def compare(name: str, program: str, options: argparse.Namespace) -> None:
    family, sizes = CASES[name]
    peer = [sys.executable, str(HERE / "models_peer.py"), family, name]
    with (
        closing(Side("Tensure", [program, family, name], options.threads, {})) as ours,
        closing(Side("transformers", peer, options.threads, {})) as theirs,
    ):
        for batch, length in sizes:
            results = [side.ask(f"result {batch} {length}") for side in (ours, theirs)]
            np.testing.assert_allclose(results[0], results[1], atol=1e-3, err_msg=name)
            turns = [(side, f"time {batch} {length}") for side in (ours, theirs)]
            own, other = (seconds * 1e3 for seconds in medians(turns, options.rounds))
            cells = [name, f"{batch} x {length}", f"{own:.0f}", f"{other:.0f}"]
            print("|", " | ".join(cells), f"| {other / own:.2f} |", flush=True)
            if options.profile:
                print(ours.ask(f"profile {batch} {length}"), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=[""])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="also show where our time goes")
    parser.add_argument("--program", help="benches/models.rs, if it is built already")
    options = parser.parse_args()
    program = options.program or build()
    print("| Model | Input | Tensure, ms | transformers, ms | Times as fast |\n" + "|---" * 5 + "|")
    for name in CASES:
        if any(part in name for part in options.models):
            compare(name, program, options)


if __name__ == "__main__":
    main()
