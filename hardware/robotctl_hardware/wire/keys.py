"""This computer's CURVE key, the clients that its server admits, and the servers that it trusts."""

import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import zmq
from filelock import FileLock
from zmq.utils import z85

from robotctl.errors import RobotctlError
from robotctl.files import publish
from robotctl_hardware.wire.protocol import Endpoint

SECRET, CLIENTS, SERVERS = "secret.txt", "clients.txt", "servers.txt"
FIRST_LINE = "# robotctl keys, format 1"
MAX_KEY_FILE_BYTES = 2**20


def parse_key(text: str) -> bytes:
    """Keys are written in hexadecimal, which unlike ZeroMQ's Z85 survives any shell."""
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        raise RobotctlError("That is no key; copy the 64 characters that `robotctl keys` prints on the other computer.")
    return bytes.fromhex(text)


def public_of(secret: bytes) -> bytes:
    return z85.decode(zmq.curve_public(z85.encode(secret)))


def _default_folder() -> Path:
    return Path(os.environ.get("ROBOTCTL_KEYS") or platformdirs.user_config_path("robotctl") / "keys").expanduser()


@dataclass(frozen=True)
class Keys:
    """A folder of text files. Each line is a key, a space and a name."""

    folder: Path = field(default_factory=_default_folder)

    def secret(self) -> bytes | None:
        path = self.folder / SECRET
        if path.exists() and path.stat().st_mode & 0o077:
            raise RobotctlError(f"Other users can read the secret key; run `chmod 600 {path}`.")
        return next(iter(self._read(SECRET).values()), None)

    def make(self) -> bytes:
        """This computer's public key. A secret is made if there is none, and never replaced."""
        with self._lock():
            if (secret := self.secret()) is None:
                self._write(SECRET, {"secret": (secret := secrets.token_bytes(32))})
        return public_of(secret)

    def clients(self) -> dict[str, bytes]:
        return self._read(CLIENTS)

    def servers(self) -> dict[str, bytes]:
        return self._read(SERVERS)

    def allow(self, key: bytes, name: str) -> None:
        if not re.fullmatch(r"\w[\w.@ -]{0,63}", name := name.strip()):
            raise RobotctlError(f"Cannot use the name {name!r}; give up to 64 letters, digits, dots or dashes.")
        self._add(CLIENTS, name, key)

    def trust(self, address: str, key: bytes) -> None:
        self._add(SERVERS, str(Endpoint.parse(address)), key)

    def remove(self, name: str) -> None:
        """Forget a client, with every other name that its key has, or a server."""
        file, name = (SERVERS, str(Endpoint.parse(name))) if "://" in name else (CLIENTS, name.strip())
        with self._lock():
            if name not in (entries := self._read(file)):
                raise RobotctlError(f"There is no key for {name}; `robotctl keys` lists them.")
            key = entries.pop(name)
            self._write(file, {n: k for n, k in entries.items() if file == SERVERS or k != key})

    def _add(self, file: str, name: str, key: bytes) -> None:
        with self._lock():
            entries = self._read(file)
            if entries.setdefault(name, key) != key:
                raise RobotctlError(f"{name} has another key already; run `robotctl keys remove` on it first.")
            self._write(file, entries)

    def _lock(self) -> FileLock:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def _write(self, file: str, entries: dict[str, bytes]) -> None:
        lines = [FIRST_LINE, *(f"{key.hex()} {name}" for name, key in entries.items())]
        publish(self.folder / file, "".join(f"{line}\n" for line in lines).encode(), mode=0o600)

    def _read(self, file: str) -> dict[str, bytes]:
        path, entries = self.folder / file, dict[str, bytes]()
        if not path.exists():
            return entries
        if path.stat().st_size > MAX_KEY_FILE_BYTES:
            raise RobotctlError(f"{path} is larger than {MAX_KEY_FILE_BYTES:,} bytes; move it away.")
        for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                name, key = " ".join(words[1:]) or words[0], parse_key(words[0])
                if entries.setdefault(str(Endpoint.parse(name)) if file == SERVERS else name, key) != key:
                    raise RobotctlError
            except RobotctlError:
                raise RobotctlError(
                    f"Fix line {number} of {path}: give a key of 64 hexadecimal characters, a space, and "
                    f"{'an address' if file == SERVERS else 'a name'} that no other line has. Save it as UTF-8."
                ) from None
        return entries
