"""Shows that the fault scenarios can fail: takes one safeguard out at a time, and runs them.

    mutants.py BUILD_DIRECTORY

The source files are changed in a scratch folder and linked ahead of the built library. A variable
then chooses the mutant.
"""

import json
import os
import pathlib
import re
import shlex
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[2]
PROGRAM = "tests/railio-simulate"
SEEDS = 400
# A kind of scenario, and what it must find.
LATE_ACCESS = "faults", "memory changed after|wrong bytes"
LATE_WRITE = "retries", "has landed on top"

# The safeguard, its file, a pattern for it, what replaces that, and what must then be found.
# TAKEN_OUT is true in that mutant alone.
MUTANTS = [
    (
        "the fence of a failed lane",
        "engine/routing/outbound_lane.cpp",
        r"if \((peers_end_closed_ \|\| peer_->lost\(\)\) return fenced\(\);)",
        r"if (TAKEN_OUT || \1",
        LATE_ACCESS,
    ),
    (
        "the fence of a lease",
        "engine/lease/lease_table.cpp",
        r"(must_answer \? recall)",
        r"!TAKEN_OUT && \1",
        LATE_ACCESS,
    ),
    (
        "the drain of a stopped transfer",
        "engine/transfer/operation.cpp",
        r"(stopped_ = why;)",
        r"\1 if (TAKEN_OUT && options.tag && in_flight_ > 0)"
        " table_->registry.events.finished({*std::exchange(options.tag, std::nullopt), why});",
        LATE_ACCESS,
    ),
    (
        "the duplicate filter",
        "engine/events/duplicate_filter.cpp",
        r"if \((!seen_\.contains\(number\)\) return std::nullopt;)",
        r"if (TAKEN_OUT || \1",
        ("faults", "a repeated notification"),
    ),
    (
        "the fence of an earlier conversation",
        "engine/peer/inbound_peers.cpp",
        r"(if \(InboundPeer\* earlier = find\(incarnation\))\)",
        r"\1; earlier && !TAKEN_OUT)",
        LATE_WRITE,
    ),
    (
        "the wait behind an abandoned write",
        "engine/transfer/operation.cpp",
        r"return (table_->abandoned\.holds_back)",
        r"return !TAKEN_OUT && \1",
        LATE_WRITE,
    ),
    (
        "the history of tokens",
        "engine/lease/lease_table.cpp",
        r"if \((lease->has_callers_token && used_tokens_)",
        r"if (!TAKEN_OUT && \1",
        LATE_WRITE,
    ),
]


def mutate(scratch):
    """Gives the changed copy of each source file."""
    copies = {}
    for number, (_, source, pattern, replacement, _) in enumerate(MUTANTS):
        replacement = replacement.replace("TAKEN_OUT", f'std::getenv("MUTANT_{number}")')
        text, count = re.subn(pattern, replacement, copies.get(source, ROOT / source).read_text())
        if count != 1:
            sys.exit(f"{source} no longer has the line that this takes out: {pattern}")
        copies[source] = scratch / f"mutant-{number}.cpp"
        copies[source].write_text(text)
    return copies


def compile_units(build, scratch, copies):
    """Gives an object for each unit that is one of those files, or includes some."""
    for number, unit in enumerate(json.loads((build / "compile_commands.json").read_text())):
        path = build / unit["file"]
        text = path.read_text() if "-unity" in path.name else f"#include<{path}>"
        changed = text
        for source, copy in copies.items():
            changed = re.sub(rf"<.*/{source}>", f"<{copy}>", changed)
        if changed == text or not unit["output"].startswith("librailio-internals"):
            continue
        own, compiled = (scratch / f"unit-{number}.{suffix}" for suffix in ("cpp", "o"))
        own.write_text(changed)
        words = shlex.split(unit["command"])
        compiler = words[: words.index("-MD")]
        subprocess.run([*compiler, "-w", "-O0", "-o", compiled, "-c", own], cwd=build, check=True)
        yield compiled


def make_program(build, scratch):
    objects = list(compile_units(build, scratch, mutate(scratch)))
    commands = subprocess.check_output(["ninja", "-t", "commands", "-s", PROGRAM], cwd=build)
    link = shlex.split(commands.decode())
    link[link.index(PROGRAM) : link.index(PROGRAM) + 1] = [scratch / "mutants", *objects]
    subprocess.run(link, cwd=build, check=True)
    return scratch / "mutants"


def first_catch(program, number, kind, finding):
    chosen = {**os.environ, f"MUTANT_{number}": "1"}
    for first in range(0, SEEDS, 10):
        command = [program, kind, str(first), "10"]
        run = subprocess.run(command, capture_output=True, text=True, check=False, env=chosen)
        if caught := re.search(rf"^seed \d+: .*(?:{finding}).*$", run.stdout, re.M):
            return caught.group()
    return None


def main():
    escaped = 0
    build = pathlib.Path(sys.argv[1]).resolve()
    # Always the same folder, so that ccache knows its units again.
    scratch = build / "mutants"
    scratch.mkdir(exist_ok=True)
    program = make_program(build, scratch)
    for number, (name, _, _, _, finding) in enumerate(MUTANTS):
        caught = first_catch(program, number, *finding)
        print(f"Without {name}: {caught or 'NOT CAUGHT'}")
        escaped += not caught
    return escaped


if __name__ == "__main__":
    sys.exit(main())
