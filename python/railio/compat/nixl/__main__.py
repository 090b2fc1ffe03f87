"""Prints the folder that, on PYTHONPATH, makes `nixl` and `nixl_rocm` this package."""

from pathlib import Path

if __name__ == "__main__":
    print(Path(__file__).with_name("shim"))
