"""What `check` runs, most valuable first."""

import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
RAILIO = str(ROOT / "bench/railio")
TESTS = str(ROOT / "tests/railio-tests")


@dataclass(frozen=True)
class Part:
    name: str
    seconds: int
    needs: tuple[str, ...]
    command: list[str]

    @property
    def uses_nics(self) -> bool:
        return "nic" in self.needs or self.name in ("doctor", "topology")


def python_test(program: str) -> list[str]:
    return [sys.executable, "-c", f"import sys; sys.exit({program})"]


# Each command succeeds if the need is met, and otherwise ends its output with why not.
NEEDS = {
    "gpu": [TESTS, "--needs", "gpu", "--help"],
    "nic": [TESTS, "--needs", "nic", "--help"],
    "python 3.12": python_test("sys.version_info[:2] != (3, 12) and 'PYTHON is not CPython 3.12'"),
    "numpy": python_test("__import__('numpy') and 0"),
    "pytorch": python_test("not __import__('torch').cuda.is_available() and 'PyTorch sees no GPU'"),
}


def parts(small: bool) -> list[Part]:
    def tests(name: str, seconds: int, needs: str, arguments: str) -> Part:
        gpu = "real" if "gpu" in needs else "cuda"
        command = [TESTS, "--gpu", gpu, *arguments.split()]
        return Part(name, seconds, tuple(needs.split()), command)

    def pytest(name: str, seconds: int, needs: tuple[str, ...], *files: str) -> Part:
        paths = [str(ROOT / "tests/python" / file) for file in files]
        command = [sys.executable, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", *paths]
        return Part(name, seconds, ("gpu", "python 3.12", "numpy", *needs), command)

    def target(name: str, seconds: int, *needs: str) -> Part:
        program = [sys.executable, str(ROOT / "bench/measure/gpu_targets.py"), "--build", str(ROOT)]
        command = [*program, *(["--small"] if small else []), name.replace("-", "_")]
        return Part(f"bench-{name}", seconds, needs, command)

    main_job = [RAILIO, "bench", "--workload", "llama70b", "--memory", "gpu", "--rounds", "2"]
    mapped, rdma = "--bed shm --memory gpu", "--bed rdma"
    return [
        Part("hardware", 20, (), [sys.executable, "-m", "check.hardware"]),
        Part("doctor", 60, (), [RAILIO, "doctor"]),
        Part("topology", 15, (), [RAILIO, "topo"]),
        Part("llama70b", 60, ("gpu",), [*main_job, "--quiet"]),
        tests("test-mapped", 60, "gpu", f"{mapped} [gpu-conformance]"),
        tests("test-tcp", 60, "gpu", "--bed tcp [gpu-conformance]"),
        tests("test-dmabuf", 15, "gpu", "[gpu-dmabuf]"),
        tests("test-rdma-gpu", 60, "gpu nic", f"{rdma} [gpu-conformance]"),
        tests("test-rdma", 90, "nic", f"{rdma} [conformance],[channels],[verbs]"),
        pytest("test-pytorch", 100, ("pytorch",), "full/test_gpu.py", "full/test_tensors.py"),
        target("register", 15, "gpu"),
        target("mapped", 150, "gpu"),
        target("rdma-gpu", 60, "gpu", "nic"),
        target("pinned", 60, "gpu"),
        target("gemm", 60, "gpu", "python 3.12", "pytorch"),
        target("tcp", 90, "gpu"),
        target("rdma-host", 45, "nic"),
        pytest("test-python", 30, (), "test_driver.py"),
        tests("test-rdma-packed", 60, "gpu nic", f"{rdma} --path packed [gpu-conformance]"),
        tests("test-processes", 90, "gpu", f"{mapped} [process]"),
        tests("test-conformance", 90, "gpu", f"{mapped} [conformance]"),
    ]
