"""A real sshd and a real browser, both on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from compress.runtime import progress
from compress.targets import timing


@pytest.fixture
def brief(monkeypatch):
    for name, value in (("SHORTEST", 0.01), ("SAMPLES", 10)):
        monkeypatch.setattr(timing, name, value)


@pytest.fixture
def device(tmp_path, monkeypatch, brief):
    """The name of a target that is this machine, behind an sshd."""
    if not (sshd := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs OpenSSH's server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (home := tmp_path / "ssh").mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", home / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    (home / "config").write_text(
        f"Host device\nHostName 127.0.0.1\nPort {port}\n"
        f"Host *\nIdentityFile {home}/user\nUserKnownHostsFile {home}/known\nBatchMode yes\n"
    )
    # ssh takes its config from the account's home, whatever HOME says.
    (home / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/config "$@"\n')
    (home / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    options = f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={home}/user.pub"
    options += "StrictModes=no", "PidFile=none", "PasswordAuthentication=no", "UsePAM=yes"
    command = [sshd, "-D", "-f", os.devnull, "-h", home / "host", *(f"-o{o}" for o in options)]
    with subprocess.Popen(command) as server:
        while server.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        yield f"ssh://device{sys.executable}"
        server.terminate()


@pytest.fixture
def phone(tmp_path, monkeypatch, brief):
    """Opens each page that is announced in headless Chromium."""
    if not (shutil.which("chromium") and shutil.which("npm")):
        pytest.skip("needs Chromium and npm")
    opened = []

    def open_page(message):
        flags = [
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-quic",
            "--disable-sync",
        ]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile{len(opened)}"]
        url = re.search(r"http://127\.0\.0\.1\S+", message)[0]
        opened.append(
            subprocess.Popen([*command, url], stderr=subprocess.DEVNULL, start_new_session=True)
        )

    monkeypatch.setattr(progress, "announce", open_page)
    yield opened
    for process in opened:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
