"""railio topo on real machines' files, in the folder that RAILIO_TESTS_TOPOLOGIES names.

Its README.md has a heading "## FILE" for each, and under it a table with a row for each GPU:
its PCI address, its NUMA node, its nearest NICs as "PCI (name)", and what they share.
"""

import collections
import json
import os
import pathlib
import re
from xml.etree import ElementTree

import pytest
from command import topo_of

FOLDER = os.environ.get("RAILIO_TESTS_TOPOLOGIES")
ADDRESS = r"(?:\w{4}:)?\w\w:\w\w\.\d"
DISTANCES = {"switch": "switch", "host bridge": "host_bridge", "NUMA node": "numa"}

pytestmark = pytest.mark.skipif(
    not FOLDER, reason="RAILIO_TESTS_TOPOLOGIES names no folder of topology files"
)


def full(address):
    return address if address.count(":") == 2 else f"0000:{address}"


def listed_pairings():
    readme = (pathlib.Path(FOLDER) / "README.md").read_text()
    for section in readme.split("\n## ")[1:]:
        rows = re.findall(rf"^\| ({ADDRESS}) \| (\d+) \| (.*?) \| (.*?) \|$", section, re.M)
        yield section.split()[0], rows


def fastest(addresses, content):
    speeds = {
        node.get("pci_busid"): float(node.get("pci_link_speed", 0))
        for node in ElementTree.fromstring(content).iter("object")
    }
    best = max(speeds.get(address, 0) for address in addresses)
    return frozenset(address for address in addresses if speeds.get(address, 0) == best)


def gpus_of(content):
    result, _ = topo_of(content, "--json")
    assert result.returncode == 0, result.stderr
    return {gpu["pci"]: gpu for gpu in json.loads(result.stdout)["gpus"]}


def check(content, rows):
    gpus = gpus_of(content)
    if not any(gpu["nics"] for gpu in gpus.values()):
        # No verbs device, so no choice. The table then lists Ethernet ports: make them NICs.
        for name in re.findall(r"\((\w+)\)", " ".join(row[2] for row in rows)):
            pattern = rf'(name="{name}"[^>]*osdev_type=)"2"'.encode()
            content = re.sub(pattern, rb'\1"3"', content)
        gpus = gpus_of(content)
    assert set(gpus) == {full(row[0]) for row in rows}
    ties = collections.defaultdict(list)
    for pci, numa, nearest, shared in rows:
        gpu = gpus[full(pci)]
        assert gpu["numa"] == int(numa)
        assert {nic["distance"] for nic in gpu["nics"]} == {DISTANCES[shared]}
        names = {full(a): name for a, name in re.findall(rf"({ADDRESS})(?: \((\w+)\))?", nearest)}
        for nic in gpu["nics"]:
            assert nic["name"] == (names[nic["pci"]] or nic["pci"])
        ties[fastest(names, content)].append([nic["pci"] for nic in gpu["nics"]])
    for nics, shares in ties.items():
        assert {nic for share in shares for nic in share} == nics
        assert {len(share) for share in shares} == {max(1, len(nics) // len(shares))}


PAIRINGS = dict(listed_pairings()) if FOLDER else {}


def test_every_file_is_listed():
    assert PAIRINGS
    assert set(PAIRINGS) == {path.name for path in pathlib.Path(FOLDER).glob("*.xml")}


@pytest.mark.parametrize("name", PAIRINGS)
def test_a_file_gives_its_listed_pairing(name):
    check((pathlib.Path(FOLDER) / name).read_bytes(), PAIRINGS[name])
