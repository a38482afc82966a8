"""Who gets into a server, and the files that say so."""

import pytest
from served_arm import served

import robotctl
from robotctl import LinkError, RobotctlError
from robotctl_hardware.wire import link
from robotctl_hardware.wire.keys import Keys
from robotctl_hardware.wire.server import open_server


@pytest.fixture(autouse=True)
def keys(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOTCTL_KEYS", str(tmp_path / "keys"))
    return Keys()


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "arm.local"])
def test_any_address_but_loopback_needs_keys(host, keys):
    keys.make()
    with pytest.raises(RobotctlError, match="needs keys"):
        open_server("sim", f"tcp://{host}:0")


def test_curve_admits_listed_keys_and_its_own_computer_only(keys, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT_S", 0.5)
    laptop, stranger = Keys(tmp_path / "laptop"), Keys(tmp_path / "stranger")
    server_key = keys.make()
    keys.allow(laptop.make(), "laptop")
    stranger.make()

    def gets_in(folder):
        monkeypatch.setenv("ROBOTCTL_KEYS", str(folder))
        try:
            with robotctl.connect(arm.address) as robot:
                return bool((robot.observe().frame == arm.frame).all())
        except LinkError:
            return False

    with served(curve=True) as arm:
        for client in (laptop, stranger):
            client.trust(arm.address, server_key)
        folders = (keys.folder, laptop.folder, stranger.folder, tmp_path / "none")
        assert list(map(gets_in, folders)) == [True, True, False, False]
        keys.remove("laptop")
        assert not gets_in(laptop.folder)


def test_key_files(keys):
    public = keys.make()
    assert (keys.make(), (keys.folder / "secret.txt").stat().st_mode & 0o777) == (public, 0o600)
    (keys.folder / "clients.txt").write_text(f"\ufeff# Ours\r\n\r\n {public.hex().upper()}\tAda's laptop \r\n")
    assert keys.clients() == {"Ada's laptop": public}
    (keys.folder / "clients.txt").write_text(f"\n{public.hex()[1:]} laptop")
    with pytest.raises(RobotctlError, match="line 2"):
        keys.clients()
    (keys.folder / "secret.txt").chmod(0o644)
    with pytest.raises(RobotctlError, match="chmod 600"):
        keys.secret()
    with served() as arm:  # Bad keys keep nobody from a server that needs none.
        assert robotctl.load_rig(arm.address).driver == "sim"
