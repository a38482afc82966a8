"""Serving a page that moves an arm, so that only the person who was given its URL can use it.

The token is the first part of every path, so relative links carry it and no cookie is needed: browsers share cookies
between all ports of a host.
"""

import html
import ipaddress
import os
import secrets
import ssl
import sys
import tempfile
import webbrowser
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from robotctl.errors import RobotctlError, check_range

MAX_MESSAGE_BYTES = 16_384
"""The largest request body. Give it to each WebSocket too."""
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
"""Pages may hold no inline script or style, and no other page may frame them."""


@dataclass(frozen=True)
class Address:
    """Where to listen. Any host but loopback needs TLS."""

    host: str = "127.0.0.1"
    """The name or address that browsers will ask for."""
    port: int = 0
    """0 takes a free one."""
    certificate: Path | None = None
    """A PEM file, which also holds the private key unless `key` does."""
    key: Path | None = None

    def __post_init__(self) -> None:
        check_range("port", self.port, 0, 65_535)
        if self.host.strip() in ("", "0.0.0.0", "::"):
            raise RobotctlError(f"Cannot serve on {self.host!r}; give the one name or address that browsers will use.")
        if self.certificate is None and self.key is not None:
            raise RobotctlError("A key is of no use alone; give --certificate too.")
        if self.certificate is None and not _is_loopback(self.host):
            raise RobotctlError(
                f"Serving on {self.host} needs TLS; give --certificate and --key. Or leave all three out, and tunnel "
                "from your own computer: ssh -L PORT:127.0.0.1:PORT ROBOT-COMPUTER."
            )

    def answers_to(self, host: str | None) -> bool:
        """Whether a Host header's name is ours. Its port may be any, since a tunnel can change it."""
        return host is not None and (host.lower() == self.host.lower() or _is_loopback(host))

    def tls(self) -> ssl.SSLContext | None:
        if self.certificate is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise RobotctlError(
                f"Cannot use the certificate {self.certificate} ({error}); give PEM files, the key without a password."
            ) from None
        return context


@asynccontextmanager
async def serve_guarded(app: web.Application, address: Address | None = None) -> AsyncIterator[str]:
    """Serve `app` under a random token, to its own pages only, and yield its URL. Pages must use relative links."""
    address, token = address or Address(), secrets.token_urlsafe(18)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        _check(request, address, token)
        return await handler(request)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    async def add_slash(request: web.Request) -> web.StreamResponse:
        raise web.HTTPFound(f"/{token}/")

    root = web.Application(middlewares=[guard], client_max_size=MAX_MESSAGE_BYTES)
    root.on_response_prepare.append(add_headers)
    root.router.add_get(f"/{token}", add_slash)
    root.add_subapp(f"/{token}/", app)
    tls, runner = address.tls(), web.AppRunner(root, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port, ssl_context=tls).start()
        except OSError as error:
            raise RobotctlError(
                f"Cannot listen on {address.host}, port {address.port} ({error.strerror}); choose another --port."
            ) from None
        host = f"[{address.host}]" if ":" in address.host else address.host
        yield f"{'https' if tls else 'http'}://{host}:{runner.addresses[0][1]}/{token}/"
    finally:
        await runner.cleanup()


def has_screen() -> bool:
    return bool(sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


@contextmanager
def shown_in_browser(url: str, folder: Path) -> Iterator[None]:
    """Open a URL, if there is a screen, through a private file in `folder`: all users can read a command line."""
    if not has_screen():
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", prefix="open-", suffix=".html", dir=folder) as page:
        page.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(url)}">')
        page.flush()
        webbrowser.open(Path(page.name).resolve().as_uri())
        yield


def _check(request: web.Request, address: Address, token: str) -> None:
    try:
        host = request.url.host
    except ValueError:
        host = None
    # Another site's name, pointed at this address, would otherwise count as the same origin.
    if not address.answers_to(host):
        raise web.HTTPForbidden(text="This host name is not served; open the URL that robotctl printed.")
    # Browsers name the origin of every WebSocket and every request that is not a plain GET.
    own = f"{request.scheme}://{request.host}"
    if request.headers.get("Origin", own).lower() != own.lower():
        raise web.HTTPForbidden(text="Requests from other pages are refused; open the URL that robotctl printed.")
    given = request.rel_url.raw_path.removeprefix("/").partition("/")[0]
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        raise web.HTTPForbidden(text="The token is missing or old; open the whole URL that robotctl printed.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
