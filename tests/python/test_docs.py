"""The samples and the links in the manual. tests/install/check runs the C and C++ samples."""

import os
import re
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import railio
from hosts import two_hosts
from manual import FENCED, PAGES, ROOT, commands, samples

TUTORIAL = "docs/tutorial.md"
# The shell commands that cannot run here, and what covers them.
NOT_RUN = {
    r"(tests|bench)/run +#": "tests/install/follow-readme runs it",
    r"python3 -m venv|pip install (\. |--no-index)|python/build-wheel": "tests/run full runs it",
    r"cc server\.c|\./server": "tests/run full runs it against a wheel",
    r"(sudo )?meson |ninja ": "tests/install/check installs a build in a similar way",
    r"scripts/bundle|(tar xzf )?railio-check": "tests/bundle/run builds and runs the bundle",
    r".*vllm serve": "tests/run full runs it",
    r"python .*(vllm_pair|sglang)|curl ": "tests/run full starts such servers in a similar way",
    r"pip install '\.\[vllm|bench/run --": "nothing runs it, since it downloads too much",
    r"railio bench .*(mlx5_0|--matrix)": "it needs RDMA NICs; the VM runs similar commands",
    r".*railio bench .*--memory gpu": "nothing runs it, since it needs GPUs",
}
# What a page's shell samples must have achieved.
CHECKS = {
    "README.md": "python -c 'import nixl; assert \"railio\" in nixl.nixl_agent.__module__'",
    "docs/mori.md": "python -c 'import mori.io; assert \"railio\" in mori.io.IOEngine.__module__'",
    "docs/vllm.md": "[[ $RAILIO_SECRET == 0123456789abcdef ]]",
    "docs/install.md": "[[ $include == */railio/include && $lib == */railio/lib ]]",
}
CHECKS["docs/switching.md"] = CHECKS["README.md"]
# What a page's Python samples take as given, and a check of what they leave.
AROUND = {
    "docs/deployment.md": (
        "import railio\n"
        "server, engine, copy = railio.IOEngine('s'), railio.IOEngine('c'), bytearray(5)\n"
        "block, local = server.register(b'hello', 'block'), engine.register(copy)",
        "fetch(f'localhost:{server.port}', 'block', 5); assert copy == b'hello'",
    ),
    "docs/paths.md": (
        "import numpy as np, railio; engine = railio.IOEngine('cache')",
        "assert pages.nbytes == pool.size",
    ),
}
# A listener goes to the other host, and later commands get its endpoint.
RAILIO = """
railio() {
  if [[ $* == *--listen* ]]; then
    exec 3< <(exec nsenter --net --target "$OTHER_HOST" python -m railio "$@")
    trap "kill $!" EXIT
    read -r endpoint <&3
  else
    [[ $1 != bench ]] || set -- "$@" --rounds 1 --warmup 0
    python -m railio "${@/#ENDPOINT/$endpoint}"
  fi
}
"""


def reason_not_to_run(command):
    return next((why for pattern, why in NOT_RUN.items() if re.match(pattern, command)), None)


def run_on(host, folder, script):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return host.shell(f"cd {folder} && PATH={path} bash -ec {shlex.quote(script)}")


def test_every_sample_is_in_a_language_that_is_run():
    found = {
        (page, each) for page in PAGES for each, _ in FENCED.findall((ROOT / page).read_text())
    }
    assert {each for each in found if each[1] not in ("python", "sh", "text")} <= {
        *((page, "cpp") for page in PAGES if page.startswith("docs/")),
        ("docs/c.md", "c"),
        ("docs/deployment.md", "yaml"),
        # It needs vLLM, so it is run by full/serving/test_samples.py.
        ("docs/weights.md", "py"),
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples(page, "python") and page != TUTORIAL]
)
def test_the_python_samples_run(python, page):
    before, after = AROUND.get(page, ("", ""))
    python("\n".join([before, *samples(page, "python"), after]), RAILIO_SECRET="0123456789abcdef")


def shell_cases():
    for page in PAGES:
        runnable = [each for each in commands(page) if not reason_not_to_run(each)]
        if runnable and page != TUTORIAL:
            yield pytest.param([*runnable, CHECKS.get(page, "")], id=page)
        for why in dict.fromkeys(filter(None, map(reason_not_to_run, commands(page)))):
            yield pytest.param(None, id=page, marks=pytest.mark.skip(f"in {page}: {why}"))


@pytest.mark.parametrize("lines", list(shell_cases()))
def test_the_shell_samples_run(lines, tmp_path):
    (tmp_path / "build").symlink_to(Path(railio._native.__file__).resolve().parents[1])
    shutil.copy(ROOT / "tests/topology/files/two-sockets.xml", tmp_path / "node.xml")
    (tmp_path / "secret").write_text("0123456789abcdef\n")
    with two_hosts(links=1) as (host, other):
        run_on(host, tmp_path, "\n".join([f"OTHER_HOST={other.process.pid}", RAILIO, *lines]))


@pytest.fixture
def tutorial(tmp_path):
    for name, code in zip(("decode.py", "prefill.py"), samples(TUTORIAL, "python"), strict=True):
        (tmp_path / name).write_text(code)
    return samples(TUTORIAL, "sh")


def test_the_tutorial_works_on_one_host_and_on_two(tutorial, tmp_path):
    together, decode, prefill = tutorial
    [promised] = re.findall(r"`(the pages hold .*?)`", (ROOT / TUTORIAL).read_text())
    with two_hosts(links=1) as hosts, ThreadPoolExecutor() as pool:
        output = run_on(hosts[0], tmp_path, together)
        assert promised in output and "shm on the" in output

        for number, host in enumerate(hosts, 1):
            host.shell(f"ip addr add 192.0.2.{number}/24 dev eth0")
            host.shell("mount -t tmpfs tmpfs /dev/shm")
        owner = pool.submit(run_on, hosts[0], tmp_path, decode)
        assert "tcp on the" in run_on(hosts[1], tmp_path, prefill)
        assert promised in owner.result()


@pytest.mark.parametrize(
    ("old", "new", "ttl", "code"),
    [
        ('request["pages"]', "[40, 7, 24]", 30, "denied"),
        ('lease=request["token"], ', "", 1, "denied"),
        ("ours, theirs =", "import time; time.sleep(4); ours, theirs =", 1, "revoked"),
    ],
)
def test_the_tutorials_lease_prevents_what_it_says(tutorial, tmp_path, old, new, ttl, code):
    for name, change in ("prefill.py", (old, new)), ("decode.py", ("ttl=30", f"ttl={ttl}")):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(*change))
    script = tutorial[0].replace("7000", "7000 2>&1 | tail -n 1")
    with two_hosts(links=0) as (host, _):
        output = run_on(host, tmp_path, script)
    assert re.search(rf"Error: .*{code}", output) and "the pages hold [0, 0, 0]" in output


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(ROOT / page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page for page in PAGES if f"]({page})" not in readme] == ["README.md"]
