"""An agent in another process, reached through its standard input and output."""

import json
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from tempfile import TemporaryFile
from typing import IO, Any

from compress.errors import TargetError
from compress.targets import agent
from compress.targets.target import Target

EXIT_SECONDS = 5


class Piped(Target):
    """A target whose agent is a child process that exchanges lines of JSON over pipes."""

    @abstractmethod
    def command(self, script: str) -> list[str]:
        """Return the command that runs `script`, one line of Python, on the target."""

    def explain(self, error_text: str, status: int) -> str:
        """Return the error message for an agent that exited with this stderr text and status."""
        return f"The process that timed the model stopped with status {status}. {error_text}"

    def request(self, do: str, **arguments: Any) -> Any:
        process, stderr = self.connection
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            process.stdin.flush()
        for line in process.stdout:
            if line.startswith(agent.MARK.encode()) and line.endswith(b"\n"):
                return json.loads(line.removeprefix(agent.MARK.encode()))
        status = process.wait()
        stderr.seek(0)
        last_lines = stderr.read().decode(errors="replace").strip().splitlines()[-2:]
        raise TargetError(self.explain(" ".join(last_lines), status))

    def close(self) -> None:
        """Close the agent's input, which ends it, and kill it if it does not exit in time."""
        if started := vars(self).pop("connection", None):
            process, stderr = started
            with stderr, process.stdout, suppress(BrokenPipeError, TimeoutExpired):
                process.stdin.close()
                process.wait(EXIT_SECONDS)
            process.kill()
            process.wait()

    @cached_property
    def connection(self) -> tuple[Popen[bytes], IO[bytes]]:
        """The agent's process and the file that holds its stderr. The first use starts it."""
        source = Path(agent.__file__).read_bytes()
        command = self.command(f"import sys; exec(sys.stdin.buffer.read({len(source)}))")
        stderr = TemporaryFile()  # noqa: SIM115 (`close` closes it)
        process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=stderr)
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(source)
        return process, stderr
