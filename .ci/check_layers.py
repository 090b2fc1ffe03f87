"""Checks that the library's includes point one way.

    check_layers.py [ROOT]

docs/architecture.md gives each folder's job.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may include itself and those before it.
ENGINE = [
    f"engine/{folder}"
    for folder in (
        "include base plan runtime disk memory events ring transport paths/mapped paths/packed "
        "paths/direct paths routing lease transfer channel peer api doctor"
    ).split()
]
PUBLIC = {"engine/include"}
BASE = PUBLIC | {"engine/base"}
LEAVES = {"control", "topology"}

ALLOWED = {folder: set(ENGINE[: i + 1]) | LEAVES for i, folder in enumerate(ENGINE)}
ALLOWED |= {"engine/include": PUBLIC, "engine/base": BASE}
# The one place that is told which backends there are.
ALLOWED["engine/api"].add("backends")
ALLOWED |= {folder: BASE | {folder} for folder in LEAVES}
ALLOWED["backends"] = BASE | {"backends"}
ALLOWED |= {folder: PUBLIC | {folder} for folder in ("bench", "python", "examples", "engine/api/c")}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def layer_of(path: Path) -> str:
    """A folder of the engine that is not listed is a layer that nothing may include."""
    if path.parts[0] != "engine":
        return path.parts[0]
    return "engine/include" if path.parts[1] == "include" else path.parent.as_posix()


def findings(root: Path) -> Iterator[str]:
    for top in sorted({folder.split("/")[0] for folder in ALLOWED}):
        for file in sorted((root / top).rglob("*")):
            if file.suffix not in (".h", ".cpp", ".cu"):
                continue
            name = file.relative_to(root)
            allowed = ALLOWED.get(layer_of(name))
            if allowed is None:
                yield f"{name}: its folder is not among the layers"
                continue
            for included in INCLUDE.findall(file.read_text()):
                for folder in (file.parent, root, root / "engine/include"):
                    target = (folder / included).resolve()
                    if target.is_file() and layer_of(target.relative_to(root)) not in allowed:
                        yield f"{name}: {layer_of(name)} may not include {included}"


if __name__ == "__main__":
    found = list(findings(Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve()))
    sys.exit("\n".join(found) or None)
