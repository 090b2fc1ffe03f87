"""railio topo on real machines' files, in the folder that RAILIO_TESTS_TOPOLOGIES names.

Its README.md has a heading "## FILE" for each, and under it a table with a row for each GPU:
its PCI address, its NUMA node, its nearest NICs as "PCI (name)", and what they share.
"""

import collections
import json
import os
import pathlib
import re
import sys
import unittest
from xml.etree import ElementTree

from test_node import topo_of

FOLDER = os.environ.get("RAILIO_TESTS_TOPOLOGIES")
ADDRESS = r"(?:\w{4}:)?\w\w:\w\w\.\d"
DISTANCES = {"switch": "switch", "host bridge": "host_bridge", "NUMA node": "numa"}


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


class RealTopologies(unittest.TestCase):
    def gpus_of(self, content):
        result, _ = topo_of(content, "--json")
        self.assertEqual(result.returncode, 0, result.stderr)
        return {gpu["pci"]: gpu for gpu in json.loads(result.stdout)["gpus"]}

    def check(self, content, rows):
        gpus = self.gpus_of(content)
        if not any(gpu["nics"] for gpu in gpus.values()):
            # No verbs device, so no choice. The table then lists Ethernet ports: make them NICs.
            for name in re.findall(r"\((\w+)\)", " ".join(row[2] for row in rows)):
                pattern = rf'(name="{name}"[^>]*osdev_type=)"2"'.encode()
                content = re.sub(pattern, rb'\1"3"', content)
            gpus = self.gpus_of(content)
        self.assertEqual(set(gpus), {full(row[0]) for row in rows})
        ties = collections.defaultdict(list)
        for pci, numa, nearest, shared in rows:
            gpu = gpus[full(pci)]
            self.assertEqual(gpu["numa"], int(numa))
            self.assertEqual({nic["distance"] for nic in gpu["nics"]}, {DISTANCES[shared]})
            names = {
                full(a): name for a, name in re.findall(rf"({ADDRESS})(?: \((\w+)\))?", nearest)
            }
            for nic in gpu["nics"]:
                self.assertEqual(nic["name"], names[nic["pci"]] or nic["pci"])
            ties[fastest(names, content)].append([nic["pci"] for nic in gpu["nics"]])
        for nics, shares in ties.items():
            self.assertEqual({nic for share in shares for nic in share}, nics)
            self.assertEqual({len(share) for share in shares}, {max(1, len(nics) // len(shares))})

    def test_every_file_gives_its_listed_pairing(self):
        pairings = dict(listed_pairings())
        self.assertTrue(pairings)
        self.assertEqual(set(pairings), {path.name for path in pathlib.Path(FOLDER).glob("*.xml")})
        for name, rows in pairings.items():
            with self.subTest(name):
                self.check((pathlib.Path(FOLDER) / name).read_bytes(), rows)


if __name__ == "__main__":
    if not FOLDER:
        print("Cannot run: RAILIO_TESTS_TOPOLOGIES names no folder of topology files")
        sys.exit(77)
    unittest.main()
