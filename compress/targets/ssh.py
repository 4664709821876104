"""A device that the system's ssh reaches, with the user's own config, keys and host checking."""

import re
import shlex
import shutil

from compress.errors import InputError
from compress.targets.piped import Piped

ADDRESS = re.compile(r"ssh://(?P<host>(?:\w[\w.-]*@)?[\w\[][\w.:\[\]-]*)(?P<python>/.+)?/?")
NOT_FOUND = 127
# A device that is silent for half a minute has dropped out.
OPTIONS = "ConnectTimeout=15", "ServerAliveInterval=10", "ServerAliveCountMax=3"


class Ssh(Piped):
    """A device named ssh://user@host:port, optionally followed by the path of its Python."""

    def command(self, script: str) -> list[str]:
        if not (address := ADDRESS.fullmatch(self.name)):
            example = "ssh://pi@raspberrypi.local"
            raise InputError(f"{self.name!r} is not an ssh address. Write it as {example}.")
        if not shutil.which("ssh"):
            raise InputError("An ssh target needs the ssh command. Install OpenSSH's client.")
        python = (address["python"] or "python3").replace("/~/", "./", 1)  # ssh starts at home.
        options = [word for option in OPTIONS for word in ("-o", option)]
        remote_command = shlex.join([python, "-c", script])
        return ["ssh", "-T", *options, f"ssh://{address['host']}", remote_command]

    def explain(self, error_text: str, status: int) -> str:
        if status == NOT_FOUND or "No module named" in error_text:
            device = "/".join(self.name.split("/")[:3])
            return (
                f"{device} lacks Python or onnxruntime: {error_text}\nOn the device, run:\n"
                "  python3 -m venv ~/ort && ~/ort/bin/pip install onnxruntime\n"
                f"and then name it as {device}/~/ort/bin/python\n"
                "In Termux, run `pkg install python-onnxruntime` instead."
            )
        reached = "description" in vars(self)
        problem = "dropped out" if reached else "cannot be reached"
        advice = "The same command resumes." if reached else "Check that plain `ssh` gets there."
        cause = error_text or "The process there was stopped; it may have run out of memory."
        return f"{self.name} {problem}: {cause}\n{advice}"
