"""Reads the samples in the project's Markdown pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(page.relative_to(ROOT)) for folder in (ROOT, ROOT / "docs") for page in folder.glob("*.md")
)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


def samples(page, language):
    found = FENCED.findall((ROOT / page).read_text())
    return [code for each, code in found if each == language]


def commands(page):
    """The lines of its shell samples, with continued lines joined."""
    script = "".join(samples(page, "sh")).replace("\\\n", "")
    return [line for line in script.splitlines() if line]
