"""Holds the C header and library against abi.txt, which has what compiled programs rely on.

check_abi.py HEADER LIBRARY [--add]    with --add, it records what is new

No recorded line may change or go, so only a structure that starts with its size can grow.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

RECORD = Path(__file__).with_name("abi.txt")


def facts(header, library):
    text = re.sub(r"/\*.*?\*/", "", Path(header).read_text(), flags=re.S)
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S):
        fields = [" ".join(field.split()) for field in body.split(";")[:-1]]
        yield from (f"{name} field {number}: {field}" for number, field in enumerate(fields))
        if fields[0] != "size_t struct_size":
            yield f"{name} has {len(fields)} fields"
    for name, value in re.findall(r"(RAILIO_\w+) =? ?(\d\w*|HUGE_VAL)", text):
        yield f"{name} = {value}"
    yield from re.findall(r"typedef \w+ \(\*.*?\);", text)
    dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    yield from re.findall(r"soname: \S+", dynamic)
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    versions = dict(re.findall(r" T (\w+)@@(\w+)", symbols))
    with tempfile.NamedTemporaryFile("r") as listing:
        command = ["gcc", "-std=c99", "-xc", "-fsyntax-only", "-aux-info", listing.name, header]
        # An older library would take padding at a structure's end for a field that is set.
        subprocess.run([*command, "-Wpadded", "-Werror"], check=True)
        for prototype, name in re.findall(r"extern ([^(]*?(railio_\w+) .*);", listing.read()):
            yield f"{versions.pop(name, 'not exported')}: {prototype}"
    yield from (f"{name} is exported and not declared" for name in versions)


def main(header, library, *flags):
    recorded, found = RECORD.read_text().splitlines(), list(facts(header, library))
    if broken := [line for line in recorded if line not in found]:
        sys.exit("\n".join(["The C ABI has lost:", *broken]))
    if (added := [line for line in found if line not in recorded]) and flags != ("--add",):
        sys.exit("\n".join(["The C ABI has gained these; record them with --add:", *added]))
    if added:
        RECORD.write_text("\n".join(found) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
