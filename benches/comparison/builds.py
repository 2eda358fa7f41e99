"""The time to build one small training program on each Rust library, and to build it again."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .catalogue import OURS, ROOT
from .programs import SOURCES
from .timing import Row

MANIFEST = f"""
[workspace]

[package]
name = "user-program"
edition = "2024"

[dependencies]
tensure = {{ path = '{ROOT}' }}
"""
# Each program has this line, and an edit changes its number.
EDITED = "const STEPS: usize = {};"
# These would change what is built, or where, or would take it from a cache.
UNSET = ("CARGO_TARGET_DIR", "CARGO_BUILD_", "CARGO_PROFILE_", "CARGO_INCREMENTAL", "RUSTFLAGS")


def write_crate(library: str, crate: Path) -> str:
    """Writes all but the program, and returns that."""
    (crate / "src").mkdir()
    if library == OURS:
        (crate / "Cargo.toml").write_text(MANIFEST)
        shutil.copy(ROOT / "Cargo.lock", crate)
        return (ROOT / "benches/user_program.rs").read_text()
    for file in ("Cargo.toml", "Cargo.lock"):
        shutil.copy(SOURCES / library / file, crate)
    return (SOURCES / library / "examples/user_program.rs").read_text()


def measure(library: str, threads: int) -> Row:
    """The seconds of a cold release build, downloads aside, and of three builds after an edit."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(UNSET)}
    environment["RUSTC_WRAPPER"] = ""
    with tempfile.TemporaryDirectory() as folder:
        crate = Path(folder)
        program = write_crate(library, crate)
        assert EDITED.format(100) in program

        def cargo(steps: int, *arguments: str) -> float:
            edited = program.replace(EDITED.format(100), EDITED.format(steps))
            (crate / "src/main.rs").write_text(edited)
            start = time.perf_counter()
            subprocess.check_call(["cargo", *arguments, "--quiet"], cwd=crate, env=environment)
            return time.perf_counter() - start

        cargo(100, "fetch")
        build = "build", "--release", "--offline", f"--jobs={threads}"
        cold, *edits = (cargo(steps, *build) for steps in range(100, 104))
        return {"cold": [cold], "edit": edits}
