"""Each way of installing the package, in a clean environment outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
from manual import ROOT, samples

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


def install(folder, *what, cwd="/"):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--quiet", *what, cwd=cwd)
    assert run(folder / "bin" / "python", "-c", TRANSFER, PATH="") == "hello\n"
    assert "GB/s" in run(folder / "bin" / "railio", "bench", "--pages", "64", PATH="")
    return next(folder.glob("lib/*/site-packages/railio/_native*.so"))


@pytest.mark.parametrize("what", [".", f"git+{ROOT.as_uri()}"], ids=["folder", "git"])
def test_pip_builds_it(tmp_path, what):
    assert install(tmp_path, what, cwd=ROOT).with_name("py.typed").exists()


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    run(ROOT / "python" / "build-wheel", folder)
    return folder


@pytest.fixture(scope="module")
def extension(wheels, tmp_path_factory):
    """Of the wheel for this interpreter, installed."""
    return install(tmp_path_factory.mktemp("venv"), "--no-index", "--find-links", wheels, "railio")


def test_the_wheels_cover_every_python_and_carry_their_licences(wheels):
    tags = sorted(wheel.stem.split("-", 2)[2] for wheel in wheels.glob("*.whl"))
    abis = "cp310-cp310", "cp311-cp311", "cp312-abi3"
    assert tags == [f"{abi}-manylinux_2_28_x86_64" for abi in abis]
    with zipfile.ZipFile(next(wheels.glob("*abi3*"))) as archive:
        libraries = [name for name in archive.namelist() if ".so" in name]
        notices = {name.split("/")[2] for name in archive.namelist() if "/licenses/" in name}
        code = archive.read("railio/_native.abi3.so")
    assert {"libopenssl-static", "libhwloc", "libiconv", "nanobind"} <= notices
    assert not re.search("verbs|cuda|hip|nvrtc|fmt|crypto|icu", " ".join(libraries))
    for target in (b"-arch sm_90", b"amdgcn-amd-amdhsa--gfx942", b"amdgcn-amd-amdhsa--gfx950"):
        assert target in code


def test_the_wheel_needs_only_libraries_that_every_system_has(extension):
    site, package = extension.parents[1], extension.parent
    glibc = {"libc", "libm", "libdl", "libpthread", "librt"}
    for program in (extension, package / "bin/railio", package / "lib/librailio_c.so.1"):
        outside = set(re.findall(rf"(\S+)\.so\S* => (?!{site})", run("ldd", program)))
        assert "libc" in outside
        assert outside <= glibc | {"libgcc_s", "libstdc++", "libz"}


def test_the_wheel_shares_a_process_with_pytorch(extension):
    # It neither offers nor takes a symbol that a framework's copy of these libraries could have.
    assert run("nm", "-Dj", "--defined-only", extension).split() == ["PyInit__native"]
    taken = run("nm", "-DC", "--undefined-only", extension)
    assert not re.search("std::|fmt::|spdlog|EVP_|HMAC|RAND_|CRYPTO_|OPENSSL", taken)
    site = str(extension.parents[1])
    for imports in ("torch, ssl, railio", "railio, torch, ssl"):
        program = f"import {imports}; print(torch.ones(2).sum().item())\n{TRANSFER}"
        assert run(sys.executable, "-c", program, PYTHONPATH=site) == "2.0\nhello\n"


def test_a_c_program_builds_against_the_wheel_as_the_docs_say(extension, tmp_path):
    [program] = samples("docs/c.md", "c")
    (tmp_path / "server.c").write_text(program)
    [commands] = [each for each in samples("docs/install.md", "sh") if "get_include" in each]
    path = f"{extension.parents[4] / 'bin'}:{CLEAN['PATH']}"
    assert run("bash", "-ec", commands, cwd=tmp_path, PATH=path) == "hello\n"

    found = {"PKG_CONFIG_PATH": str(extension.parent / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "railio_c", **found).split()
    run("cc", "server.c", *flags, cwd=tmp_path)
    assert run(tmp_path / "a.out") == "hello\n"
    header, library = "include/railio/railio_c.h", "lib/librailio_c.so.1"
    run(sys.executable, ROOT / "tests/c/check_abi.py", header, library, cwd=extension.parent)


@pytest.mark.parametrize("python", ["python=3.10", "python"], ids=["oldest", "newest"])
def test_the_wheel_passes_the_tests_on_a_bare_debian(wheels, tmp_path, python):
    run("micromamba", "create", "-qyp", tmp_path / "env", "-c", "conda-forge", python, "pip")
    python = tmp_path / "env" / "bin" / "python"
    run(python, "-m", "pip", "install", "--quiet", "numpy", "ml-dtypes", "pytest")
    tests = "allocate asyncio channels files process register transfers weights".split()
    commands = f"""
        if command -v cc; then exit 1; fi
        {python} -m venv --system-site-packages /env
        /env/bin/pip install --quiet --no-index --find-links {wheels} railio
        /env/bin/railio bench --pages 64
        cd {ROOT}/tests/python
        /env/bin/python -m pytest -q {" ".join(f"test_{name}.py" for name in tests)}
    """
    mounts = "-m", ROOT, "-m", wheels, "-m", tmp_path
    subprocess.run(
        [ROOT / "tests/install/in-bare-debian", *mounts, "sh", "-ec", commands], check=True
    )
