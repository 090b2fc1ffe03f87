"""Hosts: processes with network and mount namespaces of their own, joined by veth pairs."""

import contextlib
import logging
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

# In a host's process: what its calls keep for later ones.
here = SimpleNamespace(log=[])
ENVIRONMENT = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def shell(script):
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE).stdout.decode()


def serve():
    handler = logging.Handler()
    handler.emit = lambda record: here.log.append(record.getMessage())
    logging.getLogger("railio").addHandler(handler)
    with contextlib.suppress(EOFError):
        while True:
            function, arguments, keywords = pickle.load(sys.stdin.buffer)
            try:
                answer = function(*arguments, **keywords), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.flush()


class Host:
    """Calling it runs a module's function there."""

    def __init__(self, launcher):
        command = [
            *launcher,
            "--net",
            "--mount",
            sys.executable,
            "-c",
            "import hosts; hosts.serve()",
        ]
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
            cwd=os.path.dirname(__file__),
        )
        self.shell("ip link set lo up")

    def __call__(self, function, *arguments, **keywords):
        pickle.dump((function, arguments, keywords), self.process.stdin)
        self.process.stdin.flush()
        value, error = pickle.load(self.process.stdout)
        if error is not None:
            raise error
        return value

    def shell(self, script):
        return self(shell, script)


def link(one, other, i):
    """It is `eth<i>` at both, with the addresses 198.18.<i>.1 and 198.18.<i>.2."""
    one.shell(f"ip link add eth{i} type veth peer eth{i} netns {other.process.pid}")
    for number, host in enumerate((one, other), 1):
        host.shell(f"ip addr add 198.18.{i}.{number}/24 dev eth{i}; ip link set eth{i} up")


@contextlib.contextmanager
def two_hosts(links):
    launcher = ["unshare", "--map-root-user"]
    trial = [*launcher, "--net", "ip", "link", "add", "type", "veth"]
    if subprocess.run(trial, env=ENVIRONMENT, capture_output=True).returncode:
        pytest.skip("it needs network namespaces with veth pairs")
    with contextlib.ExitStack() as stack:
        hosts = []
        for _ in range(2):
            hosts.append(Host(launcher))
            stack.enter_context(hosts[-1].process)
            stack.callback(hosts[-1].process.kill)
            first = hosts[0].process.pid
            launcher = [
                "nsenter",
                "--user",
                "--preserve-credentials",
                f"--target={first}",
                "unshare",
            ]
        for i in range(links):
            link(*hosts, i)
        for host in hosts:
            host.shell("while ip link | grep ' eth' | grep -qv 'state UP'; do sleep 0.02; done")
        yield hosts
