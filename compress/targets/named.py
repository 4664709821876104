"""Creating a target from its name."""

from typing import Any

from compress.config.recipe import TARGET_SYNTAX
from compress.errors import InputError
from compress.targets.cpu import Cpu
from compress.targets.ssh import Ssh
from compress.targets.target import Target


def target_named(name: str, **settings: Any) -> Target:
    """Return the target that `name` describes. Use it in a `with`, which connects and closes it."""
    if name == "cpu":
        return Cpu(**settings)
    if name.startswith("ssh://"):
        return Ssh(name=name, **settings)
    if name.startswith("browser"):
        from compress.targets.browser import Browser

        return Browser(name=name, **settings)
    raise InputError(f"There is no target {name!r}. Write {TARGET_SYNTAX}.")
