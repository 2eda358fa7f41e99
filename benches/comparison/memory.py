"""A workload's peak memory above its idle process, from Linux's counters."""

from pathlib import Path

from .sides import Side


def megabytes(side: Side, counter: str) -> float:
    status = Path(f"/proc/{side.process.pid}/status").read_text()
    return int(status.partition(f"{counter}:")[2].split()[0]) * 1024 / 1e6


def peak_above_idle(side: Side, name: str) -> float:
    """Over three steps of a side that has just started. The pages of its code are left out."""
    if side.name == "PyTorch":
        # Its first optimizer imports much of the library, which is no cost of a step.
        side.time("idle", 0)
    idle = megabytes(side, "RssAnon")
    # This restarts the high-water mark.
    Path(f"/proc/{side.process.pid}/clear_refs").write_text("5")
    for _ in range(3):
        side.time(name, 0)
    return megabytes(side, "VmHWM") - megabytes(side, "RssFile") - idle
