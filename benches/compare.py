#!/usr/bin/env python3
"""Times Tensure beside its peers, in turns, and prints a table: `benches/compare.py [NAME...]`.

PyTorch is installed from PyPI into target/peers, unless --python names an interpreter that has it.

Each side is a process. It first prints a JSON list of its workloads. Then, for each line
"WORKLOAD SECONDS", it prints {"check": [...], "milliseconds": [...]}: a digest of each of its first
three results, which all sides must agree on, and the times of the runs in those seconds.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
THREAD_SETTINGS = ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "MATMUL_NUM_THREADS")


class Side:
    def __init__(self, name: str, command: list[str], threads: int) -> None:
        environment = os.environ | dict.fromkeys(THREAD_SETTINGS, str(threads))
        pipe = subprocess.PIPE
        self.name = name
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=environment
        )
        self.workloads: list[str] = json.loads(self.read())

    def read(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit(f"{self.name} has stopped")

    def time(self, workload: str, seconds: float) -> tuple[list[float], list[float]]:
        # Lets the threads of the side before this one stop spinning.
        time.sleep(0.05)
        print(workload, seconds, file=self.process.stdin, flush=True)
        answer = json.loads(self.read())
        return answer["check"], answer["milliseconds"]


def build(*arguments: str) -> str:
    """Builds one program with cargo, and returns its path."""
    command = ["cargo", *arguments, "--message-format=json-render-diagnostics"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])


def python_with_torch() -> str:
    folder = ROOT / "target/peers/python"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", "torch", "numpy"])
    return str(python)


def measure(sides: list[Side], workload: str, rounds: int, seconds: float) -> list[list[float]]:
    """Each side's times, after a warm-up that also compares their results."""
    checks = [side.time(workload, seconds)[0] for side in sides]
    for side, check in zip(sides, checks, strict=True):
        if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in zip(check, checks[0], strict=True)):
            sys.exit(f"{workload}: {side.name} computes {check}, and {sides[0].name} {checks[0]}")
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, samples in zip(sides, times, strict=True):
            samples += side.time(workload, seconds)[1]
    return times


def spread(samples: list[float]) -> str:
    deciles = statistics.quantiles(samples, n=10, method="inclusive")
    return f"{deciles[4]:.3g} ({deciles[0]:.3g} to {deciles[8]:.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description="Times Tensure beside its peers.")
    parser.add_argument("workloads", nargs="*", help="all of them unless given")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each side in a round")
    parser.add_argument("--python", help="an interpreter that has PyTorch")
    options = parser.parse_args()

    peer = ["--manifest-path=benches/peers/matrixmultiply/Cargo.toml", "--target-dir=target/peers"]
    commands = {
        "Tensure": [build("bench", "--no-run", "--bench=workloads"), "--serve"],
        "PyTorch": [options.python or python_with_torch(), str(ROOT / "benches/peers/pytorch.py")],
        "matrixmultiply": [build("build", "--release", *peer)],
    }
    sides = [Side(name, command, options.threads) for name, command in commands.items()]
    if unknown := set(options.workloads) - set(sides[0].workloads):
        parser.error(f"there is no workload {unknown.pop()}; choose from {sides[0].workloads}")

    print(f"Milliseconds on {options.threads} threads: median (10th to 90th percentile)\n")
    print("| Workload |", *(f"{side.name} |" for side in sides), "Speed-up |")
    print("|---" * (len(sides) + 2) + "|")
    for workload in options.workloads or sides[0].workloads:
        able = [side for side in sides if workload in side.workloads]
        times = measure(able, workload, options.rounds, options.seconds)
        cells = {side: spread(samples) for side, samples in zip(able, times, strict=True)}
        ours, *theirs = map(statistics.median, times)
        row = (f"{cells.get(side, '')} |" for side in sides)
        print(f"| `{workload}` |", *row, f"{min(theirs) / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
