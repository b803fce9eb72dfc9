"""Opening a page in a real browser, which returns what the page then holds and how it prints."""

import base64
import io
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

from pypdf import PdfReader

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]  # fmt: skip
# Firefox picks a free port for its driver and notes it in the profile. It looks up no host.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


def _text(pdf):
    return " ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages)


@contextmanager
def chromium(folder):
    def visit(page):
        pdf = folder / "printed.pdf"
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
        command += [f"--print-to-pdf={pdf}", "--no-pdf-header-footer", page.as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
        return dom.decode(), _text(pdf.read_bytes())

    yield visit


@contextmanager
def firefox(folder):
    """Driven by Marionette, its own protocol, whose messages are JSON after their length."""
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in PREFERENCES.items())
    (folder / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", folder]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"HOME": str(folder)}, **quiet) as process:
        try:
            port, deadline = folder / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            address = "127.0.0.1", int(port.read_text())
            with socket.create_connection(address, 120) as link, link.makefile("rb") as replies:
                yield _marionette(link, replies)
        finally:
            process.terminate()


def _marionette(link, replies):
    def receive():
        length = b"".join(iter(lambda: replies.read(1).strip(b":"), b""))
        return json.loads(replies.read(int(length)))

    def ask(name, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{name}", arguments]).encode()
        link.sendall(b"%d:%s" % (len(message), message))
        *_, error, answer = receive()
        assert error is None, error
        return answer.get("value")

    def visit(page):
        ask("Navigate", url=page.as_uri())
        return ask("GetPageSource"), _text(base64.b64decode(ask("Print")))

    receive()
    ask("NewSession")
    return visit
