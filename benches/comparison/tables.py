"""Turns each section's results into Markdown."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean, median, quantiles

from .catalogue import OURS, PEERS, RUST_PEERS, WORKLOADS
from .results import Results
from .timing import Row

MATMUL_SHARE_TARGET = 88
SWEEP_TARGET = 0.85
GROWTH_TARGET = 11
OPENCL_TARGET = 3
BUILD_TARGETS = {"cold": ("Cold release build", 0.4), "edit": ("Rebuild after an edit", 1.5)}


def number(x: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{x:.{max(0, 2 - math.floor(math.log10(x)))}f}" if x > 0 else "0"


def deciles(samples: Sequence[float]) -> tuple[float, float, float]:
    """The 10th, 50th and 90th percentile."""
    cuts = quantiles(samples, n=10, method="inclusive") if len(samples) > 1 else [*samples] * 9
    return cuts[0], cuts[4], cuts[8]


def spread(samples: Sequence[float] | None) -> str:
    if not samples:
        return ""
    low, middle, high = map(number, deciles(samples))
    return f"{middle} ({low}–{high})" if len(samples) > 1 else middle


def goal(target: str | float, met: bool) -> str:
    return f"{target}: met" if met else f"{target}: **missed**"


def speed_up(row: Row) -> float | None:
    """The fastest peer's time over Tensure's."""
    theirs = [median(row[peer]) for peer in PEERS if peer in row]
    return min(theirs) / median(row[OURS]) if theirs and OURS in row else None


def verdict(row: Row, target: float) -> list[str]:
    ratio = speed_up(row)
    return ["", ""] if ratio is None else [number(ratio), goal(target, ratio >= target)]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def versions(results: Results) -> str:
    known = ((name, about) for name, about in results.about.items() if about and name != "machine")
    return "; ".join(f"{name}: {about}" for name, about in known) + "."


def ordered(results: Results) -> list[tuple[str, Row]]:
    return [(name, results.rows[name]) for name in WORKLOADS if name in results.rows]


def against_peers(results: Results, target: Callable[[str], float]) -> str:
    rows = ordered(results)
    sides = [side for side in (OURS, *PEERS) if any(side in row for _, row in rows)]
    cells = (
        [f"`{name}`", *verdict(row, target(name)), *(spread(row.get(side)) for side in sides)]
        for name, row in rows
    )
    return table(["Workload", "Speed-up", "Target", *sides], cells) + f"\n\n{versions(results)}"


def workloads(results: Results) -> str:
    return against_peers(results, lambda name: WORKLOADS[name].target)


def avx2(results: Results) -> str:
    return against_peers(results, lambda _: 1.0)


def limits(results: Results) -> str:
    def cells(name: str, row: Row) -> list[str]:
        workload = WORKLOADS[name]
        unit = "GFLOP" if workload.limit == "fma" else "GB"
        rate, limit = workload.work / median(row[OURS]) / 1e6, median(row["machine"])
        share = 100 * rate / limit
        target = goal(f"{MATMUL_SHARE_TARGET}%", share >= MATMUL_SHARE_TARGET)
        return [
            f"`{name}`",
            f"{number(workload.work / 1e9)} {unit}",
            f"{number(rate)} {unit}/s",
            f"{workload.limit.replace('fma', 'FMA')}: {number(limit)} {unit}/s",
            f"{share:.1f}%",
            target if name == "matmul" else "",
        ]

    header = ["Workload", "Work", OURS, "The machine", "Share", "Target"]
    return table(header, (cells(name, row) for name, row in ordered(results)))


def sweep(results: Results) -> str:
    ratios = {name: ratio for name, row in results.rows.items() if (ratio := speed_up(row))}

    def summary(kind: str, group: dict[str, float]) -> list[str]:
        least = min(group.values())
        return [
            f"`{kind}`",
            str(len(group)),
            number(geometric_mean(group.values())),
            str(sum(ratio < 1 for ratio in group.values())),
            f"{number(least)}, `{min(group, key=group.__getitem__)}`",
            goal(SWEEP_TARGET, least >= SWEEP_TARGET),
        ]

    def cells(name: str, row: Row) -> list[str]:
        micros = ([1e3 * sample for sample in row.get(side, [])] for side in (OURS, "PyTorch"))
        return [f"`{name}`", *verdict(row, SWEEP_TARGET), *map(spread, micros)]

    groups: dict[str, dict[str, float]] = {}
    for name, ratio in ratios.items():
        groups.setdefault(name.partition("/")[0], {})[name] = ratio
    header = ["Kind", "Shapes", "Geometric mean", "Slower than PyTorch", "Least", "Target"]
    overview = table(header, (summary(*group) for group in groups.items()))
    header = ["Shape", "Speed-up", "Target", OURS, "PyTorch"]
    every = table(header, (cells(*row) for row in results.rows.items()))
    caption = "<summary>Every shape, in microseconds</summary>"
    return f"{overview}\n\n<details>\n{caption}\n\n{every}\n\n</details>"


def memory(results: Results) -> str:
    def growth(before: list[float], after: list[float], unit: str) -> list[str]:
        ratio = median(after) / median(before)
        change = f"{number(median(after))} {unit}, {number(ratio)} times"
        return [change, goal(GROWTH_TARGET, ratio <= GROWTH_TARGET)]

    def cells(name: str, row: Row) -> list[str]:
        ours, theirs = row[OURS], row.get("PyTorch")
        return [
            f"`{name}`",
            spread(ours),
            spread(theirs),
            goal("No more", ours[0] <= theirs[0]) if theirs else "",
            *growth(ours, row["tenfold"], "MB"),
            *growth(row["time"], row["tenfold time"], "ms"),
        ]

    header = ["Workload", f"{OURS}, MB", "PyTorch, MB", "Target"]
    header += ["Memory at 10 times the batch", "At most", "Time at 10 times the batch", "At most"]
    return table(header, (cells(name, row) for name, row in ordered(results)))


def opencl(results: Results) -> str:
    def cells(name: str, row: Row) -> list[str]:
        ratio = median(row["OpenCL"]) / median(row[OURS])
        target = "" if name == "matmul" else goal(OPENCL_TARGET, ratio <= OPENCL_TARGET)
        times = (spread(row.get(side)) for side in ("OpenCL", OURS, "CLBlast"))
        return [f"`{name}`", number(ratio), target, *times]

    header = ["Workload", "OpenCL ÷ CPU", "At most", "OpenCL", "CPU backend", "CLBlast"]
    rows = (cells(name, row) for name, row in ordered(results))
    return f"{table(header, rows)}\n\n{versions(results)}"


def builds(results: Results) -> str:
    libraries = [library for library in (OURS, *RUST_PEERS) if library in results.rows]

    def cells(kind: str, title: str, target: float) -> list[str]:
        row = {library: results.rows[library][kind] for library in libraries}
        return [title, *verdict(row, target), *map(spread, row.values())]

    rows = (cells(kind, *rest) for kind, rest in BUILD_TARGETS.items())
    return f"{table(['Seconds', 'Speed-up', 'Target', *libraries], rows)}\n\n{versions(results)}"


# The tables of each section, by the names of their markers in docs/performance.md.
TABLES: dict[str, dict[str, Callable[[Results], str]]] = {
    "workloads": {"workloads": workloads, "limits": limits},
    "sweep": {"sweep": sweep},
    "avx2": {"avx2": avx2},
    "memory": {"memory": memory},
    "opencl": {"opencl": opencl},
    "builds": {"builds": builds},
}
