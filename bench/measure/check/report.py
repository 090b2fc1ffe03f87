"""The text report and the JSON file of `check`."""

import json
import os
import platform
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from figures import Figure


@dataclass
class Result:
    name: str
    # passed, missed, failed, timed out or skipped; or for want of time, cut short or not run
    status: str
    seconds: float = 0
    command: list[str] = field(default_factory=list)
    output: str = ""
    figures: list[Figure] = field(default_factory=list)


class Report:
    """Both files are whole after each part, so a run that is cut short loses only the last."""

    def __init__(self, folder: Path, build: str, stand_in: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.text, self.json = folder / "report.txt", folder / "report.json"
        self.results: list[Result] = []
        system = f"{platform.platform()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._head = {"format": 1, "build": build, "system": system, "started": started}
        self._head["stand_in"] = stand_in
        self.text.write_text("")
        self._say(f"{build}\n{system}\n{started}")
        if stand_in:
            self._say("This runs on the stand-in GPU, so none of its figures says anything of one.")
        self._write_json()

    def add(self, result: Result) -> None:
        self.results.append(result)
        self._write_json()
        title = f"== {result.name}: {result.status} ({result.seconds:.0f} s)"
        self._say("\n".join(["", title, *map(str, result.figures), result.output]).rstrip())

    def close(self, seconds: float) -> None:
        counts = Counter(result.status for result in self.results)
        totals = ", ".join(f"{count} {status}" for status, count in counts.items())
        self._say(f"\n== In {seconds:.0f} s: {totals}")
        for status in sorted(counts.keys() - {"passed"}):
            names = (result.name for result in self.results if result.status == status)
            self._say(f"{status}: {' '.join(names)}")

    def _say(self, text: str) -> None:
        with self.text.open("a", encoding="utf-8") as file:
            print(text, file=file)
        print(text, flush=True)

    def _write_json(self) -> None:
        draft = self.json.with_suffix(".part")
        parts = [asdict(result) for result in self.results]
        draft.write_text(json.dumps({**self._head, "parts": parts}, indent=1) + "\n")
        draft.replace(self.json)
