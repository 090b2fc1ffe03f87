"""railio topo and railio doctor, as a user runs them."""

import codecs
import json
import pathlib
import re
import socket
import subprocess

import pytest
from command import COMMAND, railio, topo_of

DOCTOR_ON_TCP = ("doctor", "--json", "-o", "backends=tcp")
FILES = pathlib.Path(__file__).parent.parent / "topology" / "files"


def choice(result):
    return {
        gpu["pci"]: (gpu["numa"], *(f"{nic['name']} {nic['distance']}" for nic in gpu["nics"]))
        for gpu in json.loads(result.stdout)["gpus"]
    }


@pytest.mark.parametrize(
    ("name", "gpus"),
    {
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
    }.items(),
)
def test_own_files(name, gpus):
    result = railio("topo", "--json", "--input", FILES / name, HIP_VISIBLE_DEVICES="1")
    assert choice(result) == gpus


def test_json_format_1():
    report = json.loads(railio("topo", "--json", "--input", FILES / "two-sockets.xml").stdout)
    nic = {"name": "nic0", "pci": "0000:18:00.0", "distance": "switch"}
    assert report["format"] == 1
    assert report["gpus"][0] == {"pci": "0000:1a:00.0", "numa": 0, "nics": [nic]}
    assert [n["name"] for n in report["numa_nodes"][0]["nics"]] == ["nic0", "nic1"]
    assert [n["name"] for n in report["nics"] if n["slow"]] == ["mgmt"]


def test_matrix():
    text = railio("topo", "--input", FILES / "two-sockets.xml").stdout
    assert re.search(r"0000:9a:00.0 +1 +-- +-- +-- +SW\* +HB +nic2\n", text)


def test_device_with_no_pci_parent():
    result = railio("topo", "--json", "--input", FILES / "flat-vm-v3.xml", "--nics", "soft*")
    assert set(choice(result).values()) == {(None, "soft0 machine")}


def test_overrides():
    arguments = ["topo", "--json", "--input", FILES / "two-sockets.xml"]
    gpus = choice(railio(*arguments, "-o", "gpu_nics=9a:00.0=nic0", RAILIO_EXCLUDE_NICS="nic1"))
    assert gpus["0000:1b:00.0"] == (0, "nic0 switch")
    assert gpus["0000:9a:00.0"] == (1, "nic0 machine")
    assert "has no NIC nic9" in railio(*arguments, "--nics", "nic9").stderr


LICENCE = b"<!--\n  Copyright \xc2\xa9 nobody. All <rights> reserved.\n-->\n\n"
VARIANTS = {
    "licence": lambda plain: LICENCE + plain,
    "all at once": lambda plain: codecs.BOM_UTF8 + (LICENCE + plain).replace(b"\n", b"\r\n"),
    "UTF-16": lambda plain: plain.decode().encode("utf-16"),
    "relabelled": lambda plain: plain.replace(b'version="2.0"', b'version="3.0"'),
    "single quotes": lambda plain: plain.replace(b'"', b"'"),
}


@pytest.mark.parametrize("name", ["two-sockets.xml", "hidden-tree.nccl.xml"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_have_them(name, variant):
    plain = (FILES / name).read_bytes()
    expected = choice(topo_of(plain, "--json")[0])
    assert choice(topo_of(VARIANTS[variant](plain), "--json")[0]) == expected


TWO_SOCKETS = (FILES / "two-sockets.xml").read_bytes()
CLASSLESS = b'<system><cpu numaid="0"><pci busid="abcd:10:1c.0"/></cpu></system>'
BAD_FILES = {
    "it is empty": b"",
    "it is not XML": b"Machine (1511GB total)\n  Package L#0\n",
    "cut short (line": TWO_SOCKETS[:900],
    "its root element is <html>": b"<html><body/></html>",
    "no hwloc <object>": b"<topology/>",
    "version '4.0'": TWO_SOCKETS.replace(b'"2.0"', b'"4.0"'),
    "'gpu0' is not a PCI address": TWO_SOCKETS.replace(b"0000:1a:00.0", b"gpu0"),
    "several machines": TWO_SOCKETS + TWO_SOCKETS,
    "nest": b"<a>" * 100_000 + b"</a>" * 100_000,
    "GPUs cannot be told from NICs": CLASSLESS,
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_anything_else_names_the_file_and_the_cause(cause):
    result, path = topo_of(BAD_FILES[cause])
    assert (result.returncode, result.stdout) == (1, "")
    assert path + ": " in result.stderr
    assert cause in result.stderr


def test_a_directory_is_not_a_topology_file():
    assert "files: Is a directory" in railio("topo", "--input", FILES).stderr


def test_this_node():
    assert json.loads(railio("topo", "--json").stdout)["numa_nodes"]


def test_doctors_status_follows_the_findings():
    result = railio(*DOCTOR_ON_TCP)
    report = json.loads(result.stdout)
    health = {(f["check"], f["subject"]): f["health"] for f in report["findings"]}
    assert (report["format"], health["loopback", "tcp"]) == (1, "ok")
    assert result.returncode == int("broken" in health.values())


def test_a_wrong_topology_file_is_broken():
    result = railio("doctor", RAILIO_TOPOLOGY="missing.xml")
    assert result.returncode == 1
    assert re.search(r"broken +topology .*missing.xml.*\n +Fix: ", result.stdout)


def test_doctor_probes_a_peer():
    command = [COMMAND, "doctor", "--listen", "--until-input-ends", "-o", "backends=tcp"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:
        result = railio(*DOCTOR_ON_TCP, "--connect", peer.stdout.readline().strip())
    [backend] = json.loads(result.stdout)["peer"]["backends"]
    pair = {"rail": "tcp", "peer_rail": "tcp", "reachable": True, "paired": True, "error": None}
    assert backend == {"name": "tcp", "pairs": [pair]}


def test_a_peer_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = railio(*DOCTOR_ON_TCP, "--connect", address, RAILIO_SECRET="a secret of the tests")
    finding = json.loads(result.stdout)["findings"][-1]
    assert (result.returncode, finding["health"]) == (1, "broken")
    assert "refused" in finding["text"]


def nccl_dump(*hosts):
    """Each host is a list of its <net> elements' attributes."""
    cpus = ""
    for number, nets in enumerate(hosts):
        cpus += f'<cpu host_hash="0x{number}" numaid="0"><pci busid="0000:01:00.0"><gpu/></pci>'
        for slot, net in enumerate(nets, 16):
            cpus += (
                f'<pci busid="0000:{slot:x}:00.0" class="0x020700"><nic><net {net}/></nic></pci>'
            )
        cpus += "</cpu>"
    return f'<system version="1">{cpus}</system>'.encode()


def nics_in(content, *arguments):
    result, _ = topo_of(content, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return [nic["name"] for nic in json.loads(result.stdout)["nics"]]


def test_a_dump_with_several_hosts_and_a_socket_interface():
    host = ['name="mlx5_0" port="1"', 'name="eth0" port="0"']
    assert nics_in(nccl_dump(host, host)) == ["mlx5_0"]


@pytest.mark.parametrize(
    "option",
    [
        "nics=^=mlx5_0,mlx5_1",
        "nics==mlx5_10,bnxt_re0",
        "nics=mlx5_10:1, bnxt,",
        "exclude_nics=mlx5_0:1;mlx5_1:1",
        "exclude_nics=^mlx5_0,mlx5_1",
        'exclude_nics="mlx5_[01]"',
        'exclude_nics=["mlx5_0", "mlx5_1"]',
        "exclude_nics=['mlx5_0', 'mlx5_1']",
    ],
)
def test_nic_lists_as_people_paste_them(option):
    dump = nccl_dump([f'name="{name}"' for name in ("mlx5_0", "mlx5_1", "mlx5_10", "bnxt_re0")])
    assert nics_in(dump, "-o", option) == ["mlx5_10", "bnxt_re0"]
    assert nics_in(dump, "-o", "nics=^mlx5") == ["bnxt_re0"]


@pytest.mark.parametrize(
    "names", ["mlx5_0,^mlx5_1", "{mlx5_0}", "$NICS", "mlx5_[0", "0,1", "mlx5_0:mlx5_1"]
)
def test_what_cannot_be_a_name_is_refused(names):
    result, _ = topo_of(nccl_dump(['name="mlx5_0"']), "-o", f"exclude_nics={names}")
    assert result.returncode != 0 and "cannot be a name" in result.stderr
