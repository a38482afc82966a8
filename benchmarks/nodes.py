"""A real Ray cluster of two one-core nodes on loopback, in Linux namespaces from which nothing else can be reached."""

import fcntl
import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from million import family

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'mount --bind /dev/null /etc/resolv.conf && "$@"', "sh"]
"""Put before a command. That knows no name server, and whatever it starts ends with it."""
ADDRESS = "127.0.0.1:6379"
ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""The second keeps Ray from looking for this machine's outside address, on Linux too."""
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def raise_loopback() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("This must have no network but loopback; start it with `ISOLATED`.")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def kill(node: subprocess.Popen) -> None:
    """As if the node had lost power."""
    for pid in family(node.pid) if node.poll() is None else []:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    node.wait()


@contextmanager
def two_nodes() -> Iterator[list[subprocess.Popen]]:
    """Yields the head and the other node."""
    raise_loopback()
    os.environ.update(ENVIRONMENT, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as scratch, ExitStack() as stack:
        # Without this file a head asks the clouds' metadata services where it is, even with usage reporting off.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
        environment = os.environ | {"HOME": scratch, "XDG_CACHE_HOME": str(cache), "PYTHONUNBUFFERED": "1"}
        start = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats", "--num-cpus=1"]
        start += ["--num-gpus=0", "--object-store-memory=100000000", "--include-log-monitor=false"]
        head = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={scratch}"]
        nodes = []
        for number, role in enumerate([head, [f"--address={ADDRESS}", "--node-ip-address=127.0.0.2"]]):
            environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(number)  # Ray lets no node join without it.
            log = Path(scratch, f"node{number}.log")
            output = stack.enter_context(log.open("w"))
            nodes.append(subprocess.Popen([*start, *role], env=environment, stdout=output, stderr=output))
            stack.callback(kill, nodes[-1])
            while "Ray runtime started" not in log.read_text():
                if nodes[-1].poll() is not None:
                    raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.2)
        yield nodes
