"""Where the package keeps the C interface, for programs that build against it."""

from pathlib import Path


def get_include() -> str:
    """The folder to give a compiler with `-I`, so that it finds `<railio/railio_c.h>`."""
    return str(Path(__file__).with_name("include"))


def get_library_dir() -> str:
    """The folder that has `librailio_c`. Its subfolder `pkgconfig` has `railio_c.pc`."""
    return str(Path(__file__).with_name("lib"))
