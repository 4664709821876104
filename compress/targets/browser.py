"""Timing in a browser. A web page acts as the agent: it polls this server and posts answers."""

import json
import re
import secrets
import socket
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from pathlib import Path
from queue import Empty, Queue
from threading import Condition, Thread
from typing import Any

import segno

from compress.errors import InputError, TargetError
from compress.runtime import progress
from compress.targets.target import Target
from compress.targets.web_runtime import FILES, web_runtime

ADDRESS = re.compile(r"browser(?::(?P<lan>lan))?(?::(?P<port>\d{1,5}))?")
PAGE = Path(__file__).with_name("page")
TYPES = {".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm"}
OPENING_SECONDS, ANSWER_SECONDS, POLL_SECONDS = 600, 120, 15
SLOWEST_LINK = 250_000  # bytes a second
LARGEST_ANSWER = 200_000


class Browser(Target):
    """A browser target, named `browser[:lan][:PORT]`. `:lan` serves the local network."""

    def request(self, do: str, **arguments: Any) -> Any:
        server = self.server
        server.ask(do, **arguments)
        timeout = ANSWER_SECONDS + len(server.request) / SLOWEST_LINK
        try:
            return server.answers.get(timeout=timeout if server.page else OPENING_SECONDS)
        except Empty:
            problem = "stopped answering" if server.page else "was not opened"
            raise TargetError(
                f"The page {problem}. Keep it in front, with the screen on. "
                "The same command resumes."
            ) from None

    def close(self) -> None:
        if server := vars(self).pop("server", None):
            server.ask("finish")
            with suppress(Empty):
                server.answers.get(timeout=1 if server.page else 0)
            server.shutdown()
            server.server_close()

    @cached_property
    def server(self) -> "Server":
        """The HTTP server. The first use starts it, and shows its address and a QR code."""
        if not (address := ADDRESS.fullmatch(self.name)) or int(address["port"] or 0) > 65535:
            raise InputError(f"Write {self.name!r} as browser, browser:lan or browser:lan:PORT.")
        host = _lan_address() if address["lan"] else "127.0.0.1"
        server = Server((host, int(address["port"] or 0)), web_runtime())
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://{host}:{server.server_port}/{server.token}/"
        segno.make(url, micro=False).terminal(code := StringIO(), compact=True, border=2)
        hint = "" if address["lan"] else "For a phone on your network, pass --target browser:lan.\n"
        instruction = f"Open {url} and keep the screen on, with auto-lock off."
        progress.announce(f"{code.getvalue()}{hint}{instruction}")
        return server


class Server(ThreadingHTTPServer):
    """An HTTP server that serves the page and hands it one request at a time.

    Requests are numbered, so that the page can safely post again after a network failure.
    """

    def __init__(self, address: tuple[str, int], runtime: Path) -> None:
        super().__init__(address, Handler)
        self.token = secrets.token_urlsafe(16)
        self.files = {name: runtime / name for name in FILES}
        self.files |= {"": PAGE / "index.html", "agent.mjs": PAGE / "agent.mjs"}
        self.page = ""  # The first page to ask for work is the only one to get any.
        self.asked = self.answered = 0
        self.request = b""
        self.answers: Queue[Any] = Queue()
        self._new_request = Condition()

    def ask(self, do: str, **arguments: Any) -> None:
        """Publish a request for the page. Its answer will arrive in `answers`."""
        with self._new_request:
            self.asked += 1
            self.request = json.dumps({"number": self.asked, "do": do, **arguments}).encode()
            self._new_request.notify_all()

    def exchange(self, seen: int, answer: Any) -> bytes:
        """Take the page's answer to request number `seen`, and return the next request as JSON.

        Return JSON null if no request comes within POLL_SECONDS.
        """
        with self._new_request:
            if answer is not None and seen == self.asked > self.answered:
                self.answered = seen
                self.answers.put(answer)
            due = self._new_request.wait_for(
                lambda: self.asked > max(seen, self.answered), POLL_SECONDS
            )
            return self.request if due else b"null"

    def server_bind(self) -> None:
        """Bind the socket without the base class's host name look-up, which uses the network."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, *_: Any) -> None:
        """Ignore connection errors. A page that has gone is detected by a timeout."""


class Handler(BaseHTTPRequestHandler):
    """The HTTP handler. It serves only paths that start with the server's secret token."""

    server: Server

    def do_GET(self) -> None:
        if (file := self.server.files.get(self._name())) is None:
            return self._send(HTTPStatus.NOT_FOUND)
        return self._send(HTTPStatus.OK, file.read_bytes(), TYPES[file.suffix])

    def do_POST(self) -> None:
        """Take the page's answer to the last request, or null, and reply with the next request."""
        server, page = self.server, self.headers.get("X-Page")
        if self._name() != "work" or not page:
            return self._send(HTTPStatus.NOT_FOUND)
        if page != (server.page or page):
            return self._send(HTTPStatus.CONFLICT)
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= LARGEST_ANSWER:
                raise ValueError
            answer = json.loads(self.rfile.read(length))
            seen = int(self.headers.get("X-Seen", 0))
            if seen > server.asked or (answer is not None and not seen):
                raise ValueError
        except (ValueError, RecursionError):
            return self._send(HTTPStatus.BAD_REQUEST)
        server.page = page
        return self._send(HTTPStatus.OK, server.exchange(seen, answer))

    def log_message(self, *_: Any) -> None:
        """Suppress the base class's log of requests."""

    def _name(self) -> str:
        """Return the path after the token. If the token is wrong, return "/", which is no file."""
        token, slash, name = self.path[1:].partition("/")
        is_ours = slash and secrets.compare_digest(token.encode(), self.server.token.encode())
        return name if is_ours else "/"

    def _send(self, status: HTTPStatus, body: bytes = b"", kind: str = "application/json") -> None:
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            # Where a browser honours these, they give it threads and a finer timer.
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Embedder-Policy": "require-corp",
        }
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


def _lan_address() -> str:
    """Return this machine's address on the local network, without sending any packet."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(("192.0.2.1", 9))  # an address reserved for examples
        except OSError as error:
            raise InputError("This machine is on no network. Join the phone's Wi-Fi.") from error
        return probe.getsockname()[0]
