"""The raw results of each section, kept as JSON so that a part can be measured again by itself."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .timing import Row


@dataclass
class Results:
    # The machine, and each side's version.
    about: dict[str, str] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)

    @staticmethod
    def load(folder: Path, section: str) -> "Results":
        path = folder / f"{section}.json"
        return Results(**json.loads(path.read_text())) if path.exists() else Results()

    def save(self, folder: Path, section: str) -> None:
        """Replaces the saved rows of the same names, and keeps the others."""
        old = Results.load(folder, section)
        merged = Results(old.about | self.about, old.rows | self.rows)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{section}.json").write_text(json.dumps(asdict(merged)))


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"
