"""Who may reach a page that moves the arm."""

import asyncio
import shutil
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web

from robotctl.errors import RobotctlError
from robotctl.teleop import guard
from robotctl.teleop.guard import Address, serve_guarded


def fetch(address, requests, context=True):
    """The status of each request, given as a function of the URL and its headers, to a guarded page."""

    async def hello(request):
        return web.Response(text="hello")

    async def run():
        app = web.Application()
        app.router.add_route("*", "/", hello)
        async with serve_guarded(app, address) as url, aiohttp.ClientSession() as session:
            return [await session.get(path(url), headers=headers, ssl=context) for path, headers in requests]

    return asyncio.run(run())


def test_the_guard_needs_the_token_the_host_and_the_origin():
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    rebound = {"Host": "evil.test:9000", "Origin": "http://evil.test:9000"}
    allowed = [(str, {}), (lambda url: url[:-1], {}), (str, tunnel), (str, {"Host": "[::1]:80"})]
    refused = [(lambda url, end=end: url.rsplit("/", 2)[0] + end, {}) for end in ("/", "/link", "/é/", "//")]
    refused += [(lambda url: url[:-2] + "/", {}), (str, rebound), (str, {"Host": "127.0.0.1.evil.test"})]
    refused += [(str, {"Origin": origin}) for origin in ("null", "http://evil.test", "http://127.0.0.1:1", "")]
    responses = fetch(None, allowed + refused)
    assert [response.status for response in responses] == [200] * len(allowed) + [403] * len(refused)
    assert "frame-ancestors 'none'" in responses[0].headers["Content-Security-Policy"]
    assert responses[0].url.host == "127.0.0.1"
    assert responses[0].url.path != fetch(None, allowed[:1])[0].url.path


def test_other_addresses_need_tls(tmp_path):
    for host, cause in (("192.0.2.1", "needs TLS"), ("robot.test", "needs TLS"), ("0.0.0.0", "one name")):
        with pytest.raises(RobotctlError, match=cause):
            Address(host)
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    with pytest.raises(RobotctlError, match="Cannot use the certificate"):
        Address(certificate=certificate).tls()
    subject = ["-subj", "/CN=robot", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [shutil.which("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", *subject]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    trusting = ssl.create_default_context(cafile=certificate)
    (response,) = fetch(Address(certificate=certificate, key=key), [(str, {})], trusting)
    assert (response.status, response.url.scheme) == (200, "https")


def test_the_browser_gets_the_token_through_a_private_file(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(guard.webbrowser, "open", opened.append)
    with guard.shown_in_browser("http://127.0.0.1:1/secret/", tmp_path):
        path = Path(urlsplit(opened[0]).path)
        assert "secret" not in opened[0]
        assert "url=http://127.0.0.1:1/secret/" in path.read_text()
        assert path.stat().st_mode & 0o077 == 0
    assert not path.exists()
