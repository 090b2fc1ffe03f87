"""Compiles GPU kernels with the compilers at hand, and writes them out as C++.

embed_kernel.py find                                prints TARGET=COMPILER for each that works
embed_kernel.py embed NAME OUTPUT [TARGET=COMPILER...] -- PART...

The source is its parts, end to end. It is embedded too, for GPUs that none of the code fits.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# One fat binary serves all NVIDIA GPUs: those that it has no machine code for get its PTX.
NVIDIA = "sm_"
NVIDIA_MACHINES = ["sm_80", "sm_90", "sm_100", "sm_120"]
AMD = ["gfx942", "gfx950"]


def command_for(target: str, compiler: str) -> list[str]:
    """All but the input and the output."""
    if target != NVIDIA:
        bare = ["-nogpulib", "-nogpuinc", "--cuda-device-only", "--no-gpu-bundle-output"]
        # ROCm before 6.3 loads no later version.
        options = ["-mcode-object-version=5", f"--offload-arch={target}", "-O3", "-std=c++17"]
        return [compiler, "-x", "hip", *bare, *options]
    known = subprocess.check_output([compiler, "--list-gpu-code"], text=True).split()
    machines = ",".join(machine for machine in NVIDIA_MACHINES if machine in known)
    return [compiler, "-std=c++17", "-fatbin", "-arch=compute_80", f"-code={machines},compute_80"]


def compile_source(command: list[str], source: str, quietly: bool = False) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        whole = [*command, "kernel.cu", "-o", "code"]
        subprocess.run(whole, cwd=folder, check=True, capture_output=quietly)
        return Path(folder, "code").read_bytes()


def candidates(target: str) -> list[str]:
    if target == NVIDIA:
        return ["nvcc", os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin/nvcc"]
    own = os.environ.get("ROCM_PATH", "/opt/rocm") + "/llvm/bin/clang++"
    return [own, *(f"clang++-{version}" for version in range(24, 16, -1)), "clang++"]


def find_compiler(target: str) -> str | None:
    for compiler in filter(None, map(shutil.which, candidates(target))):
        with contextlib.suppress(subprocess.CalledProcessError):
            compile_source(command_for(target, compiler), "", quietly=True)
            return compiler
    return None


def literal(data: bytes) -> str:
    rows = (data[at : at + 64] for at in range(0, len(data), 64))
    text = "\n".join('"' + "".join(f"\\{byte:o}" for byte in row) + '"' for row in rows)
    return f"std::string_view({text}, {len(data)})"


def embed(name: str, compilers: list[str], source: str) -> str:
    images = ""
    for target, compiler in (choice.split("=", 1) for choice in compilers):
        code = compile_source(command_for(target, compiler), source)
        images += f'{{"{target}", {literal(code)}}},\n'
    return f"""// NOLINTBEGIN
#include "backends/gpu/kernels.h"
namespace railio::gpu {{
const KernelCode& {name}() {{
  static const auto* const code = new KernelCode{{{literal(source.encode())}, {{{images}}}}};
  return *code;
}}
}}
// NOLINTEND
"""


def main(arguments: list[str]) -> None:
    if arguments == ["find"]:
        for target in [NVIDIA, *AMD]:
            if compiler := find_compiler(target):
                print(f"{target}={compiler}")
        return
    divide = arguments.index("--")
    _, name, output, *compilers = arguments[:divide]
    source = "".join(Path(part).read_text() for part in arguments[divide + 1 :])
    Path(output).write_text(embed(name, compilers, source))


if __name__ == "__main__":
    main(sys.argv[1:])
