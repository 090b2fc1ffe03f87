"""Counts what the compilers make of the copy kernel, for want of a GPU to time it on.

check_kernel.py sm_90|gfx942|gfx950 exits with 77 if it has no compiler for that target.
"""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path.insert(0, str(ROOT / "scripts"))
import embed_kernel  # noqa: E402

COPY = ["backends/gpu/device_code.h", "backends/gpu/copy_work.h", "backends/gpu/copy_kernel.cu"]
REFERENCE = ["backends/gpu/device_code.h", "tests/backends/gpu/test_kernels.cu"]
WORDS = 4


def source_of(parts):
    return "".join((ROOT / part).read_text() for part in parts)


class Nvidia:
    branch, load, store = r"\bBRA\b.*`\((\S+)\)", r"LDG\.E\.128", r"STG\.E\.128"
    most_registers = 64
    # The bare kernel takes this many when the size of its request is a constant.
    most_instructions = 37

    def __init__(self, command, parts):
        command = [word for word in command if word != "-fatbin" and not word.startswith("-code=")]
        code = embed_kernel.compile_source([*command, "-cubin", "-code=sm_90"], source_of(parts))
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(code)
            text = subprocess.check_output(["nvdisasm", file.name], text=True)
        self.registers = 1 + max(map(int, re.findall(r"\bR(\d+)\b", text)))
        self.scratch = len(re.findall(r"\b(?:LDL|STL)\b", text))
        self.lines = [re.sub(r"/\*.*?\*/", "", line).strip() for line in text.splitlines()]

    def loads_in_flight(self, loop):
        """A load's result is first needed by a store."""
        first_store = next(i for i, line in enumerate(loop) if re.search(self.store, line))
        return sum(bool(re.search(self.load, line)) for line in loop[:first_store])


class Amd:
    branch, load, store = r"s_c?branch\w* (\S+)", "global_load_dwordx4", "global_store_dwordx4"
    # What a block of 1,024 threads can have.
    most_registers = 128
    most_instructions = math.inf

    def __init__(self, command, parts):
        text = embed_kernel.compile_source([*command, "-S"], source_of(parts)).decode()
        self.registers = max(map(int, re.findall(r"\.vgpr_count: +(\d+)", text)))
        counts = re.findall(r"\.(?:[sv]gpr_spill_count|private_segment_fixed_size): +(\d+)", text)
        self.scratch = sum(map(int, counts)) if counts else None
        self.lines = [line.split(";")[0].strip() for line in text.splitlines()]

    def loads_in_flight(self, loop):
        """Memory operations end in order, and a wait leaves only the last so many."""
        pending, most = [], 0
        for line in loop:
            if line.startswith("global_"):
                pending.append(line.startswith(self.load))
            elif wait := re.search(r"vmcnt\((\d+)\)", line):
                pending = pending[max(0, len(pending) - int(wait[1])) :]
            most = max(most, sum(pending))
        return most


def copy_loops(code):
    """The instructions of each loop that stores four 16-byte words, and whether it has branches."""
    instructions, labels, loops = [], {}, {}
    for line in code.lines:
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif line and line[0] not in "./":
            instructions.append(line)
    for end, line in enumerate(instructions):
        branch = re.search(code.branch, line)
        start = labels.get(branch[1], end) if branch else end
        stores = [i for i in range(start, end) if re.search(code.store, instructions[i])]
        if len(stores) == WORDS:
            loops.setdefault(stores[0], instructions[start : end + 1])
    return [
        (loop, any(re.search(code.branch, each) for each in loop[:-1])) for loop in loops.values()
    ]


def main(target):
    kind, name = (Nvidia, embed_kernel.NVIDIA) if target == "sm_90" else (Amd, target)
    compiler = embed_kernel.find_compiler(name)
    if not compiler or (kind is Nvidia and not shutil.which("nvdisasm")):
        print(f"Cannot run: there is no compiler or no disassembler for {target}")
        return 1 if "compilers" in os.environ.get("RAILIO_TESTS_REQUIRE", "") else 77
    command = embed_kernel.command_for(name, compiler)
    code, reference = kind(command, COPY), kind(command, REFERENCE)
    loops = copy_loops(code)
    plain = sorted(len(loop) / WORDS for loop, has_branches in loops if not has_branches)
    with_rows = sorted(len(loop) / WORDS for loop, has_branches in loops if has_branches)
    in_flight = [code.loads_in_flight(loop) for loop, _ in loops]
    [(bare_loop, _)] = copy_loops(reference)
    bare = len(bare_loop) / WORDS
    print(f"{target}: {code.registers} registers, {code.scratch} uses of scratch")
    print(f"loads in flight in each loop of 16-byte words: {in_flight}")
    print(f"instructions for 16 bytes: pages {plain}, rows {with_rows}, the bare kernel {bare}")
    assert code.scratch == 0
    assert code.registers <= code.most_registers
    assert in_flight == [WORDS] * 5
    assert len(plain) == 3 and max(plain) <= min(bare, code.most_instructions)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
