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
    """Its name is ssh://user@host:port, and may go on with the path of the device's Python."""

    def command(self, script: str) -> list[str]:
        if not (address := ADDRESS.fullmatch(self.name)):
            raise InputError(
                f"{self.name!r} is no address. Write it as ssh://pi@raspberrypi.local."
            )
        if not shutil.which("ssh"):
            raise InputError("An ssh target needs the ssh command. Install OpenSSH's client.")
        python = (address["python"] or "python3").replace("/~/", "./", 1)  # ssh starts at home.
        options = [word for option in OPTIONS for word in ("-o", option)]
        return [
            "ssh",
            "-T",
            *options,
            f"ssh://{address['host']}",
            shlex.join([python, "-c", script]),
        ]

    def explain(self, complaint: str, status: int) -> str:
        if status == NOT_FOUND or "No module named" in complaint:
            device = "/".join(self.name.split("/")[:3])
            return (
                f"{device} lacks Python or onnxruntime: {complaint}\nOn the device, run:\n"
                "  python3 -m venv ~/ort && ~/ort/bin/pip install onnxruntime\n"
                f"and then name it as {device}/~/ort/bin/python\n"
                "In Termux, run `pkg install python-onnxruntime` instead."
            )
        reached = "description" in vars(self)
        problem = "dropped out" if reached else "cannot be reached"
        cure = "The same command resumes." if reached else "Check that plain `ssh` gets there."
        cause = complaint or "The process there was stopped; it may have run out of memory."
        return f"{self.name} {problem}: {cause}\n{cure}"
