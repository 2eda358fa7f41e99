"""Trains one LoRA adapter with Tensure and with PEFT, in turns within one run, on Linux.

    python benches/lora.py [--forms bf16 Q8_0] [--batch 4] [--length 128]

It prints each side's time, memory and losses, and fails if those in f32 disagree, or if PEFT gets
another loss from the adapter that Tensure saves. Each side is a process that answers lines:

    load                 loads the model and the adapter that both start from
    step ROWS TOKENS     trains to predict each token from those before; gives the loss and seconds
    profile ROWS TOKENS  the same, and Tensure prints where the time went
    save ROWS TOKENS     the loss alone: Tensure saves its adapter, and PEFT loads that
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from comparison.memory import megabytes
from comparison.sides import Side

HERE = Path(__file__).parent
TEXT = HERE.parent / "examples/data/lighthouse.txt"
TOLERANCE = 1e-3


def build() -> str:
    command = "cargo bench --no-run --features models --bench lora --message-format json"
    lines = subprocess.check_output(command.split(), cwd=HERE).splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])


def peer(name: str, folder: Path) -> None:
    """PEFT's side. It makes the first adapter, and answers `load` with the text's tokens."""
    import peft
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = [*tokenizer(TEXT.read_text()).input_ids, tokenizer.eos_token_id]
    # The first optimizer imports much of the library, which is no cost of training.
    torch.optim.AdamW([torch.zeros(1)])
    print(json.dumps(f"PEFT {peft.__version__} on PyTorch {torch.__version__}"), flush=True)
    input()
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    model.save_pretrained(folder / "start", save_embedding_layers=False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-3, weight_decay=0.0, fused=True)
    print(text, flush=True)

    for line in sys.stdin:
        request, rows, *numbers = line.split()
        tokens = torch.tensor([int(number) for number in numbers])
        if request == "save":
            model.load_adapter(folder / "f32", "saved")
            model.set_adapter("saved")
        start = time.perf_counter()
        logits = model(tokens[:-1].view(int(rows), -1), use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:])
        del logits
        if request != "save":
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print([loss.item(), time.perf_counter() - start], flush=True)


def compare(sides: list[Side], options: argparse.Namespace) -> None:
    """The sides are PEFT's, Tensure's in f32, and any others."""
    idle = [megabytes(side, "RssAnon") for side in sides]
    text, *_ = [side.ask("load") for side in sides]
    count = options.batch * options.length

    def request(word: str, step: int) -> str:
        tokens = [text[at % len(text)] for at in range(step * count, (step + 1) * count + 1)]
        return " ".join(map(str, [word, options.batch, *tokens]))

    steps = [[side.ask(request("step", step)) for side in sides] for step in range(options.steps)]
    # The first step warms up.
    seconds = [median(step[place][1] for step in steps[1:]) for place in range(len(sides))]
    print(f"{options.batch} by {options.length} tokens: {sides[0].about}, {sides[1].about}\n")
    print("| Side | Seconds a step | Times as fast | Peak MB | Above idle | Losses |")
    print("|---|---|---|---|---|---|")
    for place, side in enumerate(sides):
        peak, own = megabytes(side, "VmHWM"), seconds[place]
        above = peak - megabytes(side, "RssFile") - idle[place]
        losses = ", ".join(f"{step[place][0]:.5f}" for step in steps)
        cells = f"{own:.2f} | {seconds[0] / own:.2f} | {peak:.0f} | {above:.0f} | {losses}"
        print(f"| {side.name} | {cells} |", flush=True)
    if options.profile:
        sides[-1].ask(request("profile", options.steps))
    ours, theirs = (side.ask(request("save", 0)) for side in (sides[1], sides[0]))
    print(f"\nThe saved adapter's loss is {ours[0]:.5f} in Tensure, and {theirs[0]:.5f} in PEFT.")
    if not all(abs(a[0] - b[0]) < TOLERANCE for a, b, *_ in [*steps, [ours, theirs]]):
        sys.exit("the losses disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--forms", nargs="*", default=[], help="how else to hold the weights")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--steps", type=int, default=6, choices=range(2, 1000), metavar="N")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--profile", action="store_true", help="of the last form")
    parser.add_argument("--program", help="benches/lora.rs, if it is built already")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return peer(options.model, options.peer)
    program = options.program or build()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        commands = {"PEFT": [sys.executable, __file__, "--model", options.model, "--peer", folder]}
        for form in ["f32", *options.forms]:
            commands[f"Tensure, {form}"] = [program, options.model, folder, form]
        sides = (Side(name, command, options.threads, {}) for name, command in commands.items())
        compare([stack.enter_context(closing(side)) for side in sides], options)


if __name__ == "__main__":
    main()
