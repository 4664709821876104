"""An agent in another process, reached through its standard input and output."""

import json
import subprocess
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from compress.errors import TargetError
from compress.targets import agent
from compress.targets.target import Target

FAREWELL_SECONDS = 5


class Piped(Target):
    @abstractmethod
    def command(self, script: str) -> list[str]:
        """One that runs this line of Python."""

    def explain(self, complaint: str, status: int) -> str:
        return f"The process that timed the model stopped with status {status}. {complaint}"

    def request(self, do: str, **arguments: Any) -> Any:
        process, complaints = self.connection
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            process.stdin.flush()
        for line in process.stdout:
            if line.startswith(agent.MARK.encode()) and line.endswith(b"\n"):
                return json.loads(line.removeprefix(agent.MARK.encode()))
        status = process.wait()
        complaints.seek(0)
        last_lines = complaints.read().decode(errors="replace").strip().splitlines()[-2:]
        raise TargetError(self.explain(" ".join(last_lines), status))

    def close(self) -> None:
        """The agent ends with its input."""
        if started := vars(self).pop("connection", None):
            process, complaints = started
            with complaints, process.stdout, suppress(BrokenPipeError, subprocess.TimeoutExpired):
                process.stdin.close()
                process.wait(FAREWELL_SECONDS)
            process.kill()
            process.wait()

    @cached_property
    def connection(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        source = Path(agent.__file__).read_bytes()
        command = self.command(f"import sys; exec(sys.stdin.buffer.read({len(source)}))")
        complaints = TemporaryFile()  # noqa: SIM115 (`close` closes it)
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=complaints)
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(source)
        return process, complaints
