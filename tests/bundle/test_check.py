"""test_check.py FOLDER PYTHON: checks the report in FOLDER, and how check takes trouble."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

FOLDER, PYTHON = Path(sys.argv[1]), sys.argv[2]


def parts_in(folder):
    return {
        part["name"]: part for part in json.loads((folder / "report.json").read_text())["parts"]
    }


class WholeRun(unittest.TestCase):
    parts = parts_in(FOLDER / "railio-report")

    def test_all_passed_but_what_needs_a_nic_or_pytorch(self):
        for name, part in self.parts.items():
            absent = "rdma" in name or name in ("test-pytorch", "bench-gemm")
            self.assertIn(part["status"], ("skipped", "passed") if absent else ("passed",), name)

    def test_the_main_job_ran_on_embedded_kernels(self):
        self.assertIn("mapped", self.parts["llama70b"]["output"])
        self.assertIn("NVIDIA gfx942", (FOLDER / "railio-report/report.txt").read_text())

    def test_figures_are_kept_but_held_to_no_target(self):
        figures = self.parts["bench-mapped"]["figures"]
        self.assertEqual([figure["least"] for figure in figures], [None] * 4)
        self.assertTrue(all(figure["value"] > 0 for figure in figures))


class Trouble(unittest.TestCase):
    def check(self, railio, *arguments):
        """Runs a copy of the bundle whose railio is this shell script."""
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(FOLDER / "railio-check", root, dirs_exist_ok=True)
        (root / "bench/railio").write_text(f"#!/bin/sh\n{railio}\n")
        command = [root / "check", "--out", root / "out", *arguments]
        run = subprocess.run(command, env=os.environ | {"PYTHON": PYTHON}, capture_output=True)
        return run.returncode, parts_in(root / "out")

    def test_a_failure_does_not_stop_the_rest(self):
        status, parts = self.check(
            r'printf "\377 $1\n"; [ "$1" = topo ] || kill -SEGV $$', "doctor", "topology"
        )
        self.assertEqual((status, [p["status"] for p in parts.values()]), (1, ["failed", "passed"]))
        self.assertIn("doctor", parts["doctor"]["output"])

    def test_a_part_that_hangs_is_ended_with_its_children(self):
        status, parts = self.check("sleep 600 & echo $!; wait", "topology")
        self.assertEqual((status, parts["topology"]["status"]), (1, "timed out"))
        state = Path(f"/proc/{int(parts['topology']['output'])}/stat")
        self.assertTrue(not state.exists() or state.read_text().split()[2] == "Z")

    def test_a_choice_of_nics_reaches_only_the_parts_that_use_them(self):
        self.enterContext(mock.patch.dict(os.environ, RAILIO_HOST_NICS="nic7"))
        _, parts = self.check("echo $RAILIO_HOST_NICS", "--stand-in", "doctor", "llama70b")
        self.assertEqual([part["output"] for part in parts.values()], ["nic7", ""])

    def test_the_whole_keeps_to_its_time(self):
        _, parts = self.check("sleep 600", "--seconds", "3", "doctor", "topology")
        self.assertEqual([part["status"] for part in parts.values()], ["cut short", "not run"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
