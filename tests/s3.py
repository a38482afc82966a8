"""A real S3-compatible server on loopback: SeaweedFS, whose `weed` must be on PATH."""

import itertools
import json
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from pyarrow import fs

KEY, SECRET = "tester", "not-a-secret"
_numbers = itertools.count()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def environment(port):
    """With these, the client asks no metadata service and no other host for keys or a region."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def serve():
    """Run a server, yield the URI of its bucket, and point this process and its children at it."""
    with tempfile.TemporaryDirectory(prefix="weed") as folder, pytest.MonkeyPatch.context() as patch:
        identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        command = ["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
        command += ["-master.peers=none", f"-filer.localSocket={folder}/f", f"-s3.localSocket={folder}/s"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        for name, value in environment(ports["s3.port"]).items():
            patch.setenv(name, value)
        log = Path(folder, "log")
        with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server:
            try:
                _make_bucket(server, ports["s3.port"], log)
                yield "s3://robots"
            finally:
                server.kill()
                for name, port in ports.items():
                    Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


def _make_bucket(server, port, log):
    deadline_s = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline_s:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            client = fs.S3FileSystem(endpoint_override=f"http://127.0.0.1:{port}", allow_bucket_creation=True)
            client.create_dir("robots")
            with client.open_output_stream("robots/ready") as stream:
                stream.write(b"yes")
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"The S3 server did not start:\n{log.read_text()[-3000:]}")


@pytest.fixture(scope="session")
def s3_server():
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    with serve():
        yield


@pytest.fixture
def s3(s3_server):
    """The URI of an empty prefix."""
    return f"s3://robots/test-{next(_numbers)}"
