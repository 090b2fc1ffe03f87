"""Prints what a reader of the report needs to know of the GPUs, the NICs and their drivers."""

import contextlib
import shutil
import subprocess
from pathlib import Path

FILES = [
    "sys/class/dmi/id/product_name",
    "proc/driver/nvidia/version",
    "sys/module/amdgpu/version",
    "opt/rocm/.info/version",
    "sys/bus/pci/drivers/amdgpu/*:*/device",
    "sys/bus/pci/drivers/amdgpu/*:*/product_name",
    "sys/class/infiniband/*/hca_type",
    "sys/class/infiniband/*/board_id",
    "sys/class/infiniband/*/fw_ver",
    "sys/class/infiniband/*/device/driver/module/version",
]


def main() -> None:
    for pattern in FILES:
        for path in sorted(Path("/").glob(pattern)):
            # Drivers list files that some devices cannot answer.
            with contextlib.suppress(OSError):
                print(f"{path}: {path.read_text(errors='replace').strip()}", flush=True)
    if shutil.which("nvidia-smi"):
        fields = "pci.bus_id,name,compute_cap,memory.total,driver_version"
        subprocess.run(["nvidia-smi", f"--query-gpu={fields}", "--format=csv"], check=False)


if __name__ == "__main__":
    main()
