"""railio topo and railio doctor, as a user runs them. RAILIO_TESTS_COMMAND names the command."""

import codecs
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import unittest

COMMAND = os.environ["RAILIO_TESTS_COMMAND"]
FILES = pathlib.Path(__file__).parent.parent / "topology" / "files"


def railio(*arguments, **environment):
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        env={**os.environ, **environment},
    )


def topo_of(content, *arguments):
    with tempfile.NamedTemporaryFile(suffix=".xml") as file:
        file.write(content)
        file.flush()
        return railio("topo", "--input", file.name, *arguments), file.name


def choice(result):
    return {
        gpu["pci"]: (gpu["numa"], *(f"{nic['name']} {nic['distance']}" for nic in gpu["nics"]))
        for gpu in json.loads(result.stdout)["gpus"]
    }


class Topo(unittest.TestCase):
    def test_own_files(self):
        expected = {
            "two-sockets.xml": {
                "0000:1a:00.0": (0, "nic0 switch"),
                "0000:1b:00.0": (0, "nic1 switch"),
                "0000:9a:00.0": (1, "nic2 switch"),
                "0000:ca:00.0": (1, "nic3 numa"),
            },
            "flat-vm-v3.xml": {f"0000:00:1{i}.0": (None, "vf0 host_bridge") for i in range(4)},
            "hidden-tree.nccl.xml": {
                "0001:00:00.0": (0, "0102:00:00.0 switch"),
                "0002:00:00.0": (1, "0101:00:00.0 switch"),
            },
        }
        for name, gpus in expected.items():
            with self.subTest(name):
                result = railio("topo", "--json", "--input", FILES / name, HIP_VISIBLE_DEVICES="1")
                self.assertEqual(choice(result), gpus)

    def test_json_format_1(self):
        report = json.loads(railio("topo", "--json", "--input", FILES / "two-sockets.xml").stdout)
        nic = {"name": "nic0", "pci": "0000:18:00.0", "distance": "switch"}
        self.assertEqual(report["format"], 1)
        self.assertEqual(report["gpus"][0], {"pci": "0000:1a:00.0", "numa": 0, "nics": [nic]})
        self.assertEqual([n["name"] for n in report["numa_nodes"][0]["nics"]], ["nic0", "nic1"])
        self.assertEqual([n["name"] for n in report["nics"] if n["slow"]], ["mgmt"])

    def test_matrix(self):
        text = railio("topo", "--input", FILES / "two-sockets.xml").stdout
        self.assertRegex(text, r"0000:9a:00.0 +1 +-- +-- +-- +SW\* +HB +nic2\n")

    def test_device_with_no_pci_parent(self):
        result = railio("topo", "--json", "--input", FILES / "flat-vm-v3.xml", "--nics", "soft*")
        self.assertEqual(set(choice(result).values()), {(None, "soft0 machine")})

    def test_overrides(self):
        arguments = ["topo", "--json", "--input", FILES / "two-sockets.xml"]
        gpus = choice(railio(*arguments, "-o", "gpu_nics=9a:00.0=nic0", RAILIO_EXCLUDE_NICS="nic1"))
        self.assertEqual(gpus["0000:1b:00.0"], (0, "nic0 switch"))
        self.assertEqual(gpus["0000:9a:00.0"], (1, "nic0 machine"))
        self.assertIn("has no NIC nic9", railio(*arguments, "--nics", "nic9").stderr)

    def test_files_as_people_have_them(self):
        for name in ("two-sockets.xml", "hidden-tree.nccl.xml"):
            plain = (FILES / name).read_bytes()
            licence = b"<!--\n  Copyright \xc2\xa9 nobody. All <rights> reserved.\n-->\n\n"
            variants = {
                "licence": licence + plain,
                "all at once": codecs.BOM_UTF8 + (licence + plain).replace(b"\n", b"\r\n"),
                "UTF-16": plain.decode().encode("utf-16"),
                "relabelled": plain.replace(b'version="2.0"', b'version="3.0"'),
                "single quotes": plain.replace(b'"', b"'"),
            }
            expected = choice(topo_of(plain, "--json")[0])
            for variant, content in variants.items():
                with self.subTest(name=name, variant=variant):
                    self.assertEqual(choice(topo_of(content, "--json")[0]), expected)

    def test_anything_else_names_the_file_and_the_cause(self):
        plain = (FILES / "two-sockets.xml").read_bytes()
        classless = b'<system><cpu numaid="0"><pci busid="abcd:10:1c.0"/></cpu></system>'
        for content, cause in [
            (b"", "it is empty"),
            (b"Machine (1511GB total)\n  Package L#0\n", "it is not XML"),
            (plain[:900], "cut short (line"),
            (b"<html><body/></html>", "its root element is <html>"),
            (b"<topology/>", "no hwloc <object>"),
            (plain.replace(b'"2.0"', b'"4.0"'), "version '4.0'"),
            (plain.replace(b"0000:1a:00.0", b"gpu0"), "'gpu0' is not a PCI address"),
            (plain + plain, "several machines"),
            (b"<a>" * 100_000 + b"</a>" * 100_000, "nest"),
            (classless, "GPUs cannot be told from NICs"),
        ]:
            with self.subTest(cause):
                result, path = topo_of(content)
                self.assertEqual((result.returncode, result.stdout), (1, ""))
                self.assertIn(path + ": ", result.stderr)
                self.assertIn(cause, result.stderr)
        self.assertIn("files: Is a directory", railio("topo", "--input", FILES).stderr)

    def test_this_node(self):
        self.assertTrue(json.loads(railio("topo", "--json").stdout)["numa_nodes"])


class Doctor(unittest.TestCase):
    TCP = ("doctor", "--json", "-o", "backends=tcp")

    def test_status_follows_the_findings(self):
        result = railio(*self.TCP)
        report = json.loads(result.stdout)
        health = {(f["check"], f["subject"]): f["health"] for f in report["findings"]}
        self.assertEqual((report["format"], health["loopback", "tcp"]), (1, "ok"))
        self.assertEqual(result.returncode, int("broken" in health.values()))

    def test_a_wrong_topology_file_is_broken(self):
        result = railio("doctor", RAILIO_TOPOLOGY="missing.xml")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"broken +topology .*missing.xml.*\n +Fix: ")

    def test_connect(self):
        command = [COMMAND, "doctor", "--listen", "--until-input-ends", "-o", "backends=tcp"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:
            result = railio(*self.TCP, "--connect", peer.stdout.readline().strip())
        [backend] = json.loads(result.stdout)["peer"]["backends"]
        pair = {"rail": "tcp", "peer_rail": "tcp", "reachable": True, "paired": True, "error": None}
        self.assertEqual(backend, {"name": "tcp", "pairs": [pair]})

    def test_a_peer_that_is_not_there(self):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{unused.getsockname()[1]}"
            result = railio(*self.TCP, "--connect", address, RAILIO_SECRET="shared")
        finding = json.loads(result.stdout)["findings"][-1]
        self.assertEqual((result.returncode, finding["health"]), (1, "broken"))
        self.assertIn("refused", finding["text"])


if __name__ == "__main__":
    unittest.main()
