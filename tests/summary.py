"""Sums up a Meson test log, with the reason for each skip."""

import json
import sys
from pathlib import Path

runs = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
skipped = [run for run in runs if run["result"] == "SKIP"]
passed = sum(run["result"] == "OK" for run in runs)
for run in skipped:
    print(f"Skipped {run['name']}. {run['stdout'].strip()}")
print(f"{passed} passed, {len(runs) - passed - len(skipped)} failed, {len(skipped)} skipped")
