"""Tests and measures railio on this machine's GPU and RDMA NICs, and writes a report.

It needs no network and no root. It exits with 1 if a part failed, timed out or missed a target.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import Figure

from .parts import NEEDS, ROOT, Part, parts
from .report import Report, Result

MOST_OUTPUT_BYTES = 20_000
# An engine refuses these if it has no such NICs, as in the parts that leave RDMA out.
NIC_CHOICES = ("RAILIO_GPU_NICS", "RAILIO_HOST_NICS")


def run(command: list[str], seconds: float, with_nics: bool = False) -> tuple[int | None, str]:
    """Its status, or None if its time ran out; and its output. Its children end with it."""
    settings = {key: os.environ[key] for key in os.environ if with_nics or key not in NIC_CHOICES}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=settings,
            start_new_session=True,
        )
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(seconds)
        finally:
            # It is not waited for: a process that hangs in a driver may never end.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read()


def shortened(text: str) -> str:
    half = MOST_OUTPUT_BYTES // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"


class Check:
    def __init__(self, budget: float, stand_in: bool) -> None:
        self._deadline, self._stand_in = time.monotonic() + budget, stand_in
        self._unmet = functools.cache(self._probe)

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _probe(self, need: str) -> Result | None:
        """Returns None if the need is met, and otherwise the result of each part that has it."""
        status, output = run(NEEDS[need], min(60, self._left()))
        if status == 0:
            return None
        last_line = output.strip().rpartition("\n")[2]
        # A program that cannot start, or that hangs, does not show that the machine has no device.
        is_answer = status == 77 or (status == 1 and NEEDS[need][0] == sys.executable)
        verdict = "skipped" if is_answer else "timed out" if status is None else "failed"
        return Result("", verdict, output=f"It needs {need}: {last_line}")

    def result_of(self, part: Part) -> Result:
        out_of_time = Result(part.name, "not run", output="No time was left; name it to run it.")
        for need in part.needs:
            if self._left() < 1:
                return out_of_time
            if unmet := self._unmet(need):
                return dataclasses.replace(unmet, name=part.name)
        start, seconds = time.monotonic(), min(part.seconds, self._left())
        if seconds < 1:
            return out_of_time
        status, output = run(part.command, seconds, part.uses_nics)
        lines = output.splitlines()
        figures = [Figure(**json.loads(line)) for line in lines if line.startswith('{"name":')]
        if self._stand_in:
            figures = [dataclasses.replace(each, least=None, most=None) for each in figures]
        if status is None:
            verdict = "timed out" if seconds == part.seconds else "cut short"
        elif status != 0:
            verdict = "failed"
            lines.append(f"Its status was {status}.")
        else:
            verdict = "passed" if all(figure.met for figure in figures) else "missed"
        rest = shortened("\n".join(line for line in lines if not line.startswith('{"name":')))
        return Result(part.name, verdict, time.monotonic() - start, part.command, rest, figures)


def main() -> int:
    names = [part.name for part in parts(False)]
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"of: {', '.join(names)}")
    parser.add_argument("--out", type=Path, default=Path("railio-report"), help="a folder")
    parser.add_argument("--seconds", type=int, default=470, help="for all of it (%(default)s)")
    parser.add_argument("--stand-in", action="store_true", help="use a simulated GPU")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(names)}")
    if arguments.stand_in:
        folders = [str(ROOT / "tests/stand-in"), os.environ.get("LD_LIBRARY_PATH", "")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    # So that the running part is ended too.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))

    start, check = time.monotonic(), Check(arguments.seconds, arguments.stand_in)
    try:
        report = Report(arguments.out, (ROOT / "BUILD").read_text().strip(), arguments.stand_in)
    except OSError as error:
        parser.error(f"{error}; give another folder with --out")
    for part in parts(arguments.stand_in):
        if part.name in (arguments.names or names):
            report.add(check.result_of(part))
    report.close(time.monotonic() - start)
    print(f"The report is in {report.text} and {report.json}.")
    return int(any(each.status in ("failed", "timed out", "missed") for each in report.results))


if __name__ == "__main__":
    sys.exit(main())
