"""Shows that the fault scenarios can fail: takes one safeguard out at a time, and runs them.

    mutants.py BUILD_DIRECTORY

Each mutant is one source file, changed in a scratch folder and linked ahead of the built library.
"""

import json
import pathlib
import re
import shlex
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parents[2]
PROGRAM = "tests/railio-simulate"
LATE_ACCESS = "memory changed after|wrong bytes"

# The safeguard, its file, a pattern for it, what replaces that, and what must then be found.
MUTANTS = [
    (
        "the fence of a failed lane",
        "engine/core/outbound_lane.cpp",
        r"if \(peers_end_closed_ \|\| peer_->lost\(\)\) return fenced\(\);",
        "fenced();",
        LATE_ACCESS,
    ),
    (
        "the fence of a lease",
        "engine/core/leases.cpp",
        r"if \(claim != ClaimKind::granted\) set_claim",
        "set_claim",
        LATE_ACCESS,
    ),
    (
        "the drain of a stopped transfer",
        "engine/core/transfers.cpp",
        r"transfer\.stopped = why;",
        "transfer.stopped = why; if (transfer.tag && transfer.in_flight > 0)"
        " core_.notifications->finished({*std::exchange(transfer.tag, std::nullopt), why});",
        LATE_ACCESS,
    ),
    (
        "the duplicate filter",
        "engine/core/notification_numbers.cpp",
        r"if \(!seen_\.contains\(number\)\) return std::nullopt;",
        "return std::nullopt;",
        "a repeated notification",
    ),
]


def includes(unit, source):
    """Whether it is the source file, or the unit of a unity build that has it."""
    return str(unit).endswith(source) or ("-unity" in unit.name and source in unit.read_text())


def run_mutant(build, scratch, source, pattern, replacement):
    text, count = re.subn(pattern, replacement, (ROOT / source).read_text())
    if count != 1:
        sys.exit(f"{source} no longer has the line that this takes out: {pattern}")
    changed, compiled, program = (scratch / name for name in ("mutant.cpp", "mutant.o", "mutant"))
    changed.write_text(text)
    units = json.loads((build / "compile_commands.json").read_text())
    unit = next(unit for unit in units if includes(build / unit["file"], source))
    if not unit["file"].endswith(source):
        others = (build / unit["file"]).read_text()
        changed = scratch / "unit.cpp"
        changed.write_text(re.sub(rf"<.*/{source}>", '"mutant.cpp"', others))
    words = shlex.split(unit["command"])
    compiler = words[: words.index("-MD")]
    subprocess.run([*compiler, "-w", "-O0", "-o", compiled, "-c", changed], cwd=build, check=True)
    commands = subprocess.check_output(["ninja", "-t", "commands", "-s", PROGRAM], cwd=build)
    link = shlex.split(commands.decode())
    link[link.index(PROGRAM) : link.index(PROGRAM) + 1] = [program, compiled]
    subprocess.run(link, cwd=build, check=True)
    return subprocess.run(
        [program, "faults", "0", "400"], capture_output=True, text=True, check=False
    ).stdout


def main():
    build = pathlib.Path(sys.argv[1]).resolve()
    escaped = 0
    for name, source, pattern, replacement, finding in MUTANTS:
        with tempfile.TemporaryDirectory() as scratch:
            output = run_mutant(build, pathlib.Path(scratch), source, pattern, replacement)
        caught = re.findall(rf"^seed \d+: .*(?:{finding}).*$", output, re.M)
        print(f"Without {name}: caught by {len(caught)} of 400 seeds", *caught[:1], sep="\n  ")
        escaped += not caught
    return escaped


if __name__ == "__main__":
    sys.exit(main())
