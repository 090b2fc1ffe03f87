"""Each way of installing the package, in a clean environment outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CLEAN = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
TRANSFER = """
import railio
with railio.IOEngine("a") as a, railio.IOEngine("b") as b:
    target = bytearray(5)
    region = b.register(target)
    a.write(a.register(b"hello"), 0, a.attach(region.descriptor), 0, 5).wait()
    print(target.decode())
"""


def run(*command, cwd="/", **variables):
    return subprocess.check_output(command, cwd=cwd, env=CLEAN | variables, text=True)


def install(folder, what, cwd="/"):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--quiet", what, cwd=cwd)
    assert run(folder / "bin" / "python", "-c", TRANSFER, PATH="") == "hello\n"
    assert "GB/s" in run(folder / "bin" / "railio", "bench", "--pages", "64", PATH="")
    return next(folder.glob("lib/*/site-packages/railio/_native*.so"))


@pytest.mark.parametrize("what", [".", f"git+{ROOT.as_uri()}"], ids=["folder", "git"])
def test_pip_builds_it(tmp_path, what):
    assert install(tmp_path, what, cwd=ROOT).with_name("py.typed").exists()


def test_the_wheel_stands_alone(tmp_path):
    run(ROOT / "python" / "build-wheel", tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        libraries = [name for name in archive.namelist() if ".so" in name]
        notices = {Path(name).name for name in archive.namelist() if "/licenses/" in name}
    assert {"libssl-dev", "libhwloc-dev", "libudev1", "nanobind"} <= notices
    assert not [name for name in libraries if re.search("verbs|cuda|hip|nvrtc|fmt|crypto", name)]

    extension = install(tmp_path / "venv", wheel)
    for program in (extension, extension.with_name("bin") / "railio"):
        outside = re.findall(rf"(\S+)\.so\S* => (?!{tmp_path})", run("ldd", program))
        assert set(outside) <= {"libc", "libm", "libstdc++", "libgcc_s"}

    # It neither offers nor takes a symbol that a framework's copy of these libraries could have.
    assert run("nm", "-Dj", "--defined-only", extension).split() == ["PyInit__native"]
    taken = run("nm", "-DC", "--undefined-only", extension)
    assert not re.search("fmt::|spdlog|EVP_|HMAC|RAND_|CRYPTO_|OPENSSL", taken)
    site = str(extension.parents[1])
    for imports in ("torch, ssl, railio", "railio, torch, ssl"):
        program = f"import {imports}; print(torch.ones(2).sum().item())\n{TRANSFER}"
        assert run(sys.executable, "-c", program, PYTHONPATH=site) == "2.0\nhello\n"
