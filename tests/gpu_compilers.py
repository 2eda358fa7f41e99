#!/usr/bin/env python3
"""Compiles the OpenCL kernels for three makers' GPUs, with no GPU, and reports what each needs.

It runs the cases of examples/opencl_check on any driver, which writes out the source of each kernel
that is launched, generated ones too. It fails if one does not compile, or if a hot one spills
registers. A kernel is hot unless one of its element types is f64, i64 or complex.

  NVIDIA  clang-19 and libclc-19 to PTX, then ptxas (conda-forge's cuda-nvcc-tools), for sm_80
  AMD     clang-19 and libclc-19, for gfx1030
  Intel   ocloc (Debian's intel-opencl-icd), for DG2, or Skylake for doubles

CLANG, PTXAS and OCLOC name the programs if they are not on the path, and LIBCLC the folder of
libclc's .bc files. Debian's libclc-19 conflicts with Rusticl, so unpack it with `dpkg -x` if you
have both. OPENCL_CHECK names a built opencl_check. Results are kept in target/gpu_compilers.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
CLANG = os.environ.get("CLANG", "clang-19")
PTXAS = os.environ.get("PTXAS", "ptxas")
OCLOC = os.environ.get("OCLOC", "ocloc")
LIBCLC = Path(os.environ.get("LIBCLC", "/usr/lib/clc"))
NVIDIA_LIBRARY, AMD_LIBRARY = LIBCLC / "nvptx64--nvidiacl.bc", LIBCLC / "amdgcn--amdhsa.bc"

# clang's NVIDIA target offers halves only on request, and libclc converts no vectors of them.
HALVES = ["-Xclang", "-cl-ext=+cl_khr_fp16"]
CONVERSIONS = """
#define convert_half4(x) __builtin_convertvector(x, half4)
#define convert_float4(x) __builtin_convertvector(x, float4)
"""

# libclc has no subgroups. These are the instructions that AMD's own library comes to.
AMD_SUBGROUPS = """
#define get_max_sub_group_size() 32u
#define get_sub_group_id() ((uint)get_local_id(0) / 32)
#define get_sub_group_local_id() __builtin_amdgcn_mbcnt_lo(~0u, 0)
#define sub_group_barrier(flags) \
    (__builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront"), __builtin_amdgcn_wave_barrier())
"""


@dataclass
class Kernel:
    """One file that TENSURE_OPENCL_SOURCES asked for."""

    name: str
    label: str
    options: str
    local_arguments: int
    is_hot: bool
    text: str

    @classmethod
    def read(cls, path):
        head, text = path.read_text().split("\n#", 1)
        fields = dict(re.findall(r"^// ([\w -]+): ?(.*)", head, re.MULTILINE))
        label = " ".join(f"{fields['kernel']} {fields['types']} {fields['defines']}".split())
        is_hot = not re.search(r"f64|i64|complex", fields["types"], re.IGNORECASE)
        local = int(fields["local arguments"])
        return cls(fields["kernel"], label, fields["options"], local, is_hot, "#" + text)

    def forms(self):
        """Itself, and its form in half arithmetic, which the driver at hand may lack."""
        yield self
        text = self.text.replace("#define IN_HALVES 0", "#define IN_HALVES 1")
        if text != self.text:
            yield replace(self, label=f"{self.label} IN_HALVES", text=text)


class CompileError(Exception):
    pass


def run(folder, *command):
    done = subprocess.run(
        command, check=False, cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        raise CompileError((done.stdout + done.stderr).strip()[:2000])
    return done.stdout + done.stderr


def number(pattern, text):
    return sum(map(int, re.findall(pattern, text)))


def write_source(folder, text, options, subgroups, version="CL1.2", head=""):
    """Writes a program as `translation` in program.rs makes it for these subgroups."""
    after_prelude = text.split("#line 1 ", 2)[2]
    if "EXCHANGE(" not in after_prelude:
        subgroups, version = 0, "CL1.2"
    text = re.sub(r"#define SUBGROUPS \d", f"#define SUBGROUPS {subgroups}", text, count=1)
    (folder / "program.cl").write_text(head + text)
    return re.sub(r"-cl-std=\S+", f"-cl-std={version}", options)


def clang(folder, options, library, *target):
    link = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(library)]
    flags = ["-x", "cl", "-O3", "-S", *options.split(), *link, *HALVES, *target]
    run(folder, CLANG, *flags, "program.cl", "-o", "program.s")
    return (folder / "program.s").read_text()


def nvidia(folder, text, options):
    options = write_source(folder, text, options, 0, "CL1.2", CONVERSIONS)
    clang(folder, options, NVIDIA_LIBRARY, "-target", "nvptx64--nvidiacl", "-march=sm_80")
    log = run(folder, PTXAS, "-v", "-arch=sm_80", "program.s", "-o", "program.cubin")
    for part in log.split("Compiling entry function '")[1:]:
        figures = [r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"]
        yield part.split("'")[0], [number(one, part) for one in [*figures, r"(\d+) bytes smem"]]


def amd(folder, text, options):
    options = write_source(folder, text, options, 1, "CL2.0", CONVERSIONS + AMD_SUBGROUPS)
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1030", "-nogpulib"]
    listing = clang(folder, options, AMD_LIBRARY, *target)
    for part in listing.split("amdhsa.kernels:")[1].split("amdhsa.target")[0].split("\n  - ")[1:]:
        field = dict(re.findall(r"^    \.(\w+): +(\w+)$", part, re.MULTILINE))
        keys = "vgpr_count vgpr_spill_count private_segment_fixed_size group_segment_fixed_size"
        registers, spilt, stack, local = (int(field[key]) for key in keys.split())
        yield field["name"], [registers, 4 * spilt, stack, local]


def intel(folder, text, options):
    """Intel's compiler has a fixed register file, and narrows a kernel's SIMD to fit it."""
    options = write_source(folder, text, options, 2).replace(" -w", "")
    device = "skl" if "#define USES_DOUBLE 1" in text else "dg2-g10"
    output = ["--format", "zebin", "-output", "program", "-output_no_suffix"]
    log = run(folder, OCLOC, "-file", "program.cl", "-device", device, *output, "-options", options)
    notes = (folder / "program").read_bytes().decode("latin-1")
    notes = re.search(r"^kernels:.*\n(?: .*\n)+", notes, re.MULTILINE)[0]
    for part in notes.split("\n  - name:")[1:]:
        name, width = part.split()[0], number(r"simd_size: +(\d+)", part)
        spilt = number(rf"kernel {name} +compiled SIMD\d+ .* spilled around (\d+)", log)
        buffers = "".join(re.findall(r"per_thread_memory_buffers:\n(?:      .*\n?)+", part))
        stack, local = number(r" size: +(\d+)", buffers), number(r"slm_size: +(\d+)", part)
        registers = number(r"grf_count: +(\d+)", part)
        yield name, [f"{registers}/{width}", 32 * spilt, stack, local]


# Each gives, for each kernel: registers, then the bytes spilt, on the stack and in local memory.
COMPILERS = {
    "nvidia": (nvidia, [CLANG, PTXAS, NVIDIA_LIBRARY]),
    "amd": (amd, [CLANG, AMD_LIBRARY]),
    "intel": (intel, [OCLOC]),
}


def locate(tool):
    """The file of a program or a library, if it is there."""
    path = Path(tool if isinstance(tool, Path) else shutil.which(tool) or "")
    return path if path.is_file() else None


def compiled(maker, text, options):
    """The figures of a program's kernels by name, or the compiler's complaint."""
    compiler, tools = COMPILERS[maker]
    versions = [locate(tool).stat().st_mtime for tool in tools]
    key = repr((maker, versions, options, text, Path(__file__).read_text()))
    kept = TARGET / "gpu_compilers" / hashlib.sha256(key.encode()).hexdigest()
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=kept.parent) as name:
            try:
                figures = dict(compiler(Path(name), text, options))
            except CompileError as error:
                return str(error)
            (Path(name) / "figures").write_text(json.dumps(figures))
            (Path(name) / "figures").replace(kept)
    return json.loads(kept.read_text())


def launch_cases(folder, filters):
    check = os.environ.get("OPENCL_CHECK") or TARGET / "debug/examples/opencl_check"
    if "OPENCL_CHECK" not in os.environ:
        build = "cargo build --quiet --features opencl,quantized --example opencl_check"
        subprocess.run(build.split(), cwd=ROOT, check=True)
    # Every case's name has a slash, and with a filter nothing is measured.
    command = [check, "--kernels", "gpu", *(filters or ["/"])]
    if subprocess.run(
        command, check=False, env={**os.environ, "TENSURE_OPENCL_SOURCES": folder}
    ).returncode:
        sys.exit("FAILED: opencl_check")


def report(kernels, makers):
    """Prints the table, and returns the failures."""
    programs = defaultdict(list)
    for kernel in kernels:
        programs[kernel.text, kernel.options].append(kernel)
    (TARGET / "gpu_compilers").mkdir(parents=True, exist_ok=True)
    failures = []
    print("For each maker: registers (Intel: and SIMD width), bytes spilt, bytes of stack.")
    print(*(f"{maker:>19}" for maker in makers), " local  kernel")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {key: [pool.submit(compiled, maker, *key) for maker in makers] for key in programs}
        for key, members in programs.items():
            results = [job.result() for job in jobs[key]]
            for kernel in members:
                cells, most_local = [], 0
                for maker, result in zip(makers, results, strict=True):
                    # Such a tile suits the driver at hand. A device with less room gets a smaller one.
                    if not kernel.is_hot and "uses too much shared data" in result:
                        cells.append(f"{'too large':>19}")
                        continue
                    if isinstance(result, str):
                        failures.append(f"{kernel.label} does not compile for {maker}:\n{result}")
                        cells.append(f"{'error':>19}")
                        continue
                    registers, spilt, stack, local = result[kernel.name]
                    cells.append(f"{registers:>7} {spilt:5} {stack:5}")
                    most_local = max(most_local, local + kernel.local_arguments)
                    if maker == "intel":
                        # Its compiler answers a spill by moving arrays to the stack. `run_tiled`
                        # never gives its GPUs the largest tile.
                        spilt = 0 if "BLOCKS=2" in kernel.label else spilt or stack
                    if spilt and kernel.is_hot:
                        failures.append(f"{kernel.label} spills {spilt} bytes for {maker}")
                print(*cells, f"{most_local:6} ", kernel.label, flush=True)
    return failures


def main():
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=style)
    add = parser.add_argument
    add("filters", nargs="*", help="only the cases with one of these in their name")
    add("--sources", type=Path, help="use what any program wrote to TENSURE_OPENCL_SOURCES")
    add("--kernel", default="", help="only kernels whose name, types and defines match this regex")
    add("--maker", choices=COMPILERS, action="append", help="only this compiler")
    arguments = parser.parse_args()
    if arguments.sources and arguments.filters:
        parser.error("--sources runs no cases; choose among its kernels with --kernel")
    makers = arguments.maker or list(COMPILERS)
    missing = {str(tool) for maker in makers for tool in COMPILERS[maker][1] if not locate(tool)}
    if missing:
        sys.exit(f"Cannot find {', '.join(sorted(missing))}. See --help, or choose a --maker.")
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.sources:
            launch_cases(folder, arguments.filters)
        kernels = map(Kernel.read, Path(arguments.sources or folder).glob("*.cl"))
        kernels = [form for kernel in kernels for form in kernel.forms()]
    kernels = [kernel for kernel in kernels if re.search(arguments.kernel, kernel.label)]
    failures = report(sorted(kernels, key=lambda kernel: kernel.label), makers)
    for failure in failures if kernels else ["no kernel matched"]:
        print(f"FAILED: {failure}")
    if failures or not kernels:
        sys.exit(1)
    print(f"ok: {len(kernels)} kernels compile, and no hot one spills")


if __name__ == "__main__":
    main()
