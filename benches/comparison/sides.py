"""A side is a process that runs one library's workloads on request.

It first prints a JSON string with its version, and then a line of JSON for each line that it reads:

    check NAME         runs once, and gives [length, projection] for each result
    time NAME SECONDS  runs for that long, and at least once, and gives each run's milliseconds
    forget             drops the inputs and models that earlier requests made

Between requests the process is stopped, so that its idle threads cannot spin in another's turn.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

THREAD_SETTINGS = (
    "RAYON_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POCL_MAX_PTHREAD_COUNT",
)
# These would keep OpenBLAS from choosing its kernels by the processor.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Side:
    def __init__(
        self, name: str, command: Sequence[str | Path], threads: int, settings: Mapping[str, str]
    ) -> None:
        environment = {key: value for key, value in os.environ.items() if key not in UNSET}
        environment |= dict.fromkeys(THREAD_SETTINGS, str(threads)) | dict(settings)
        pipe = subprocess.PIPE
        self.name, self.threads = name, threads
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=environment
        )
        self.about: str = self.reply("starting")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def reply(self, request: str) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline() or sys.exit(f"{self.name} failed at `{request}`")
        self.process.send_signal(signal.SIGSTOP)
        # Rust spells infinity in its own way, and it must reach the comparison to fail it.
        return json.loads(line.replace("inf", "Infinity") if line.startswith("[") else line)

    def ask(self, request: str) -> Any:
        print(request, file=self.process.stdin, flush=True)
        self.process.send_signal(signal.SIGCONT)
        return self.reply(request)

    def check(self, name: str) -> list[list[float]]:
        return list(self.ask(f"check {name}"))

    def time(self, name: str, seconds: float) -> list[float]:
        return list(self.ask(f"time {name} {seconds}"))

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def forget(self) -> None:
        self.ask("forget")
