"""The bundle's report, and how its check handles failures. tests/bundle/run starts these."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

# The folder has the unpacked bundle, and the report of a whole run.
FOLDER = Path(os.environ["RAILIO_TESTS_BUNDLE"])
PYTHON = os.environ["RAILIO_TESTS_BUNDLE_PYTHON"]


def parts_in(folder):
    return {
        part["name"]: part for part in json.loads((folder / "report.json").read_text())["parts"]
    }


@pytest.fixture
def parts():
    return parts_in(FOLDER / "railio-report")


def test_all_passed_but_what_needs_a_nic_or_pytorch(parts):
    for name, part in parts.items():
        absent = "rdma" in name or name in ("test-pytorch", "bench-gemm")
        assert part["status"] in (("skipped", "passed") if absent else ("passed",)), name


def test_the_main_job_ran_on_embedded_kernels(parts):
    assert "mapped" in parts["llama70b"]["output"]
    assert "NVIDIA gfx942" in (FOLDER / "railio-report/report.txt").read_text()


def test_figures_are_kept_but_held_to_no_target(parts):
    figures = parts["bench-mapped"]["figures"]
    assert [figure["least"] for figure in figures] == [None] * 4
    assert all(figure["value"] > 0 for figure in figures)


def check(root, railio, *arguments):
    """Runs a copy of the bundle, in `root`, whose railio is this shell script."""
    shutil.copytree(FOLDER / "railio-check", root, dirs_exist_ok=True)
    (root / "bench/railio").write_text(f"#!/bin/sh\n{railio}\n")
    command = [root / "check", "--out", root / "out", *arguments]
    run = subprocess.run(command, env=os.environ | {"PYTHON": PYTHON}, capture_output=True)
    return run.returncode, parts_in(root / "out")


def test_a_failure_does_not_stop_the_rest(tmp_path):
    status, parts = check(
        tmp_path, r'printf "\377 $1\n"; [ "$1" = topo ] || kill -SEGV $$', "doctor", "topology"
    )
    assert (status, [p["status"] for p in parts.values()]) == (1, ["failed", "passed"])
    assert "doctor" in parts["doctor"]["output"]


def test_a_part_that_hangs_is_ended_with_its_children(tmp_path):
    status, parts = check(tmp_path, "sleep 600 & echo $!; wait", "topology")
    assert (status, parts["topology"]["status"]) == (1, "timed out")
    state = Path(f"/proc/{int(parts['topology']['output'])}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_a_choice_of_nics_reaches_only_the_parts_that_use_them(tmp_path, monkeypatch):
    monkeypatch.setenv("RAILIO_HOST_NICS", "nic7")
    _, parts = check(tmp_path, "echo $RAILIO_HOST_NICS", "--stand-in", "doctor", "llama70b")
    assert [part["output"] for part in parts.values()] == ["nic7", ""]


def test_the_whole_keeps_to_its_time(tmp_path):
    _, parts = check(tmp_path, "sleep 600", "--seconds", "3", "doctor", "topology")
    assert [part["status"] for part in parts.values()] == ["cut short", "not run"]
