"""Runs the slow checks of C++ files, but for those that have passed with the same input before.

check_cpp.py tidy BUILD             clang-tidy on each unit of that Meson build
check_cpp.py alone BUILD FILE...    compiles each source and header by itself

A pass is recorded under a hash of the tool, its flags and configuration, and the whole text of
every file that the preprocessor reads, so comments count. The checkout's own path does not.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "railio/passed-checks")
KEEP_SECONDS = 30 * 24 * 3600
# The scanner finds the standard headers only from a whole path.
COMPILER = shutil.which("clang++-16") or "clang++-16"
TIDY = "clang-tidy-16"

Commands = dict[Path, list[str]]


@functools.cache
def digest(file: Path) -> str:
    # Unity units include by absolute path.
    return hashlib.sha256(file.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


@functools.cache
def cost(file: Path) -> int:
    # Our headers instantiate the templates that the standard ones only declare.
    return file.stat().st_size * (40 if file.is_relative_to(ROOT) else 1)


def scan(build: Path, commands: Commands) -> dict[Path, frozenset[Path]]:
    """The files that each unit reads, itself among them."""
    units = [
        {"directory": str(build), "file": str(file), "arguments": [*words, str(file)]}
        for file, words in commands.items()
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(units, database)
        database.flush()
        scanner = ["clang-scan-deps-16", "-compilation-database", database.name]
        rules = subprocess.run(scanner, stdout=subprocess.PIPE, text=True, check=False)
    if rules.returncode != 0:
        sys.exit("Some includes cannot be found.")
    resolve = functools.cache(lambda name: (build / name.replace("\\ ", " ")).resolve())
    reads = {}
    for rule in rules.stdout.replace("\\\n", "").splitlines():
        files = [resolve(name) for name in re.split(r"(?<!\\) +", rule.partition(": ")[2].strip())]
        reads[files[0]] = frozenset(files)
    return reads


def record_for(tool: str, flags: list[str], inputs: Iterable[Path]) -> Path:
    """The file that exists once this check has passed."""
    parts = [version(tool), digest(Path(__file__)), *flags, *sorted(map(digest, inputs))]
    return PASSES / hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


@functools.cache
def version(tool: str) -> str:
    return subprocess.check_output([tool, "--version"], text=True)


def passes(build: Path, command: list[str]) -> bool:
    done = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(f"{command[-1]}:\n{done.stdout}{done.stderr}", flush=True)
    return done.returncode == 0


def not_yet_passed(records: dict[Path, Path]) -> list[Path]:
    pending = [file for file, record in records.items() if not record.exists()]
    for file in records.keys() - pending:
        records[file].touch()
    print(f"{len(records) - len(pending)} of {len(records)} have passed before.", flush=True)
    return pending


def run_all(check: Callable[[Path], bool], files: Iterable[Path]) -> bool:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, files)))


def compile_flags(build: Path) -> Commands:
    """Of each of the project's own units, without the compiler and its files."""
    flags = {}
    for unit in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(unit["command"])
        first = next(i for i, word in enumerate(words) if word.startswith("-"))
        if "nb_combined" not in unit["file"]:
            flags[(build / unit["file"]).resolve()] = words[first : words.index("-MD")]
    return flags


def tidy(build: Path) -> bool:
    flags = compile_flags(build)
    reads = scan(build, {file: [COMPILER, *words] for file, words in flags.items()})
    settings = ROOT / ".clang-tidy"
    records = {file: record_for(TIDY, flags[file], reads[file] | {settings}) for file in flags}

    def check(file: Path) -> bool:
        command = [TIDY, "-p", ".", "--quiet", f"--config-file={settings}", str(file)]
        if passed := passes(build, command):
            records[file].touch()
        return passed

    longest_first = sorted(not_yet_passed(records), key=lambda file: -len(reads[file]))
    return run_all(check, longest_first)


def choose_precompiled(
    files: list[Path], headers: list[Path], reads: dict[Path, frozenset[Path]]
) -> dict[Path, Path]:
    """Gives files a header to take precompiled. Each includes its own, so that hides nothing."""
    weight = {header: sum(map(cost, reads[header])) for header in headers}
    # A macro that is set before an include may change what that header declares.
    files = [file for file in files if not re.search(r"#define(?s:.*)#include", file.read_text())]
    users = {header: [file for file in files if header in reads[file]] for header in headers}
    chosen: dict[Path, Path] = {}

    def gain(header: Path, file: Path) -> int:
        return max(0, weight[header] - (weight[chosen[file]] if file in chosen else 0))

    def net_gain(header: Path) -> int:
        return sum(gain(header, file) for file in users[header]) - 3 * weight[header] // 2

    while headers and net_gain(best := max(headers, key=net_gain)) > 0:
        chosen.update({file: best for file in users[best] if gain(best, file) > 0})
    return chosen


def covered_headers(
    files: list[Path], chosen: dict[Path, Path], reads: dict[Path, frozenset[Path]]
) -> dict[Path, Path]:
    """For each source whose check is also that of its first header, that header."""
    covered = {}
    for source in (file for file in files if file.suffix != ".h"):
        first = re.match(r'(?:\s|//.*)*#include "(.*)"', source.read_text())
        header = ROOT / first[1] if first else None
        if header is not None and header in files and chosen.get(source, header) in reads[header]:
            covered[source] = header
    return covered


def alone(build: Path, files: list[Path]) -> bool:
    # A precompiled header fits only the flags that it was made with, so all files get all flags.
    flags = ["-std=c++20", "-Wthread-safety", "-Werror"]
    for words in compile_flags(build).values():
        joined = "\0".join(words).replace("-isystem\0", "-isystem").split("\0")
        flags += [word for word in joined if word.startswith(("-I", "-isystem", "-D"))]
    flags = list(dict.fromkeys(flags))
    reads = scan(build, {file: [COMPILER, *flags, "-xc++"] for file in files})
    records = {file: record_for(COMPILER, flags, reads[file]) for file in files}
    pending = not_yet_passed(records)
    chosen = choose_precompiled(pending, [file for file in files if file.suffix == ".h"], reads)
    covered = covered_headers(pending, chosen, reads)
    pending = [file for file in pending if file not in covered.values()]

    with tempfile.TemporaryDirectory() as folder:
        built = {header: f"{folder}/{i}.pch" for i, header in enumerate(set(chosen.values()))}

        def precompile(header: Path) -> bool:
            output = ["-fpch-instantiate-templates", "-o", built[header], "-xc++-header"]
            return passes(build, [COMPILER, *flags, *output, str(header)])

        def check(file: Path) -> bool:
            pch = built[chosen[file]] if file in chosen else None
            usable = ["-include-pch", pch] if pch and Path(pch).exists() else []
            # As the main file, a header would draw warnings that its users never see.
            subject = ["-include", str(file), os.devnull] if file.suffix == ".h" else [str(file)]
            passed = passes(build, [COMPILER, *flags, *usable, "-fsyntax-only", "-xc++", *subject])
            if passed:
                records[file].touch()
                records[covered.get(file, file)].touch()
            return passed

        return all([run_all(precompile, built), run_all(check, pending)])


def main(check: str, build: str, *files: str) -> bool:
    PASSES.mkdir(parents=True, exist_ok=True)
    for record in PASSES.iterdir():
        if record.stat().st_mtime < time.time() - KEEP_SECONDS:
            record.unlink(missing_ok=True)
    if check == "tidy":
        return tidy(Path(build).resolve())
    return alone(Path(build).resolve(), [Path(file).resolve() for file in files])


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
