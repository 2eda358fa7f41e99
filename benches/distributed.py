#!/usr/bin/env python3
"""Times `transformer` on two ranks of one thread against one, in Tensure and in PyTorch.

It needs Open MPI, and prints a table. The four kinds of job take turns, so that a change in the
machine's speed reaches all of them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
# A title, the ranks, the mode, and the texts in a step.
ROWS = [
    ("One rank, 16 texts", 1, "together", 16),
    ("Two ranks, 16 texts each", 2, "together", 32),
    ("Two ranks, 8 texts each", 2, "split", 16),
    ("Two ranks, 16 each, sending nothing", 2, "apart", 32),
]


def build() -> str:
    command = "cargo bench --no-run --features mpi --bench distributed --message-format json"
    output = subprocess.check_output(command.split(), cwd=BENCHES.parent, text=True)
    programs = (json.loads(line).get("executable") for line in output.splitlines())
    return str([program for program in programs if program][-1])


def run(ranks: int, program: list[str]) -> dict[str, list[float]]:
    settings = {
        "RAYON_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(BENCHES / "peers"),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMPI_MCA_oob_tcp_if_include": "127.0.0.0/8",
        "OMPI_MCA_btl": "self,vader",
    }
    command = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-n", str(ranks), *program]
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    return dict(json.loads(output.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", help="a built benches/distributed.rs, in place of building one")
    parser.add_argument("--python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=4, help="timed steps of each kind in a round")
    options = parser.parse_args()
    ours, steps = options.ours or build(), str(options.steps)
    theirs = str(BENCHES / "distributed_torch.py")

    times: dict[tuple[str, int, str], list[float]] = {}
    for _ in range(options.rounds):
        for side in ("Tensure", "PyTorch"):
            for ranks in (1, 2):
                with tempfile.TemporaryDirectory() as folder:
                    peer = [options.python, theirs, steps, f"{folder}/meeting"]
                    found = run(ranks, [ours, steps] if side == "Tensure" else peer)
                for mode, samples in found.items():
                    times.setdefault((side, ranks, mode), []).extend(samples)

    print("| Job | Tensure, ms a step | Throughput | PyTorch, ms a step | Throughput |")
    print("|---|---|---|---|---|")
    for title, ranks, mode, texts in ROWS:
        cells = [title]
        for side in ("Tensure", "PyTorch"):
            samples = times[side, ranks, mode]
            median, alone = map(statistics.median, (samples, times[side, 1, "together"]))
            cells.append(f"{median:.0f} ({min(samples):.0f} to {max(samples):.0f})")
            cells.append(f"{texts / 16 * alone / median:.2f}")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
