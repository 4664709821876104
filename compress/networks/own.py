"""The user's own modules: given in Python, or built by a factory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import cache
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

from torch import nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel

from compress.errors import InputError, did_you_mean
from compress.recipe import MODEL_FORMS

_modules: ContextVar[dict[str, nn.Module] | None] = ContextVar("modules", default=None)


@contextmanager
def lending(modules: dict[str, nn.Module]) -> Iterator[None]:
    """While inside, `python:NAME` builds a copy of one of these."""
    token = _modules.set(modules)
    try:
        yield
    finally:
        _modules.reset(token)


def lent(name: str) -> tuple[nn.Module, bool]:
    """A copy of the module, and whether it seems trained."""
    if (module := (_modules.get() or {}).get(name)) is None:
        raise InputError(
            f"The {name} was an nn.Module given in Python, which no file can name. Give it to "
            "compress.run again, or build it in a file.py:factory."
        )
    while isinstance(module, nn.DataParallel | DistributedDataParallel | OptimizedModule):
        module = next(module.children())
    module = deepcopy(module).cpu()
    variances = [v for key, v in module.named_buffers() if key.endswith("running_var")]
    return module, not variances or any((each != 1).any() for each in variances)


def from_factory(origin: str, factory: str) -> tuple[nn.Module, bool]:
    """Its module, and whether that is trained."""
    try:
        with _imported(origin) as code:
            if not hasattr(code, factory):
                raise LookupError(f"it has no {factory}.{did_you_mean(factory, vars(code))}")
            module, again = getattr(code, factory)(), getattr(code, factory)()
    except Exception as error:  # The user's code can raise anything.
        raise InputError(
            f"Cannot build {origin}:{factory}: {type(error).__name__}: {error}\n"
            f"A factory takes no arguments and returns an nn.Module. Name a model as {MODEL_FORMS}."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{origin}:{factory} returned {type(module).__name__}, not an nn.Module.")
    # Random weights differ from one build to the next; those that a factory loads do not.
    pairs = zip(module.parameters(), again.parameters(), strict=True)
    trained = any(one.equal(other) and one.ndim > 1 and one.std() > 0 for one, other in pairs)
    return module, trained


@contextmanager
def _imported(origin: str) -> Iterator[ModuleType]:
    """Import as Python runs a script: what lies beside the file, or in this folder, is found."""
    file = Path(origin)
    folder = str(file.parent if origin.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        yield (
            _run_file(file, file.read_bytes()) if origin.endswith(".py") else import_module(origin)
        )
    finally:
        sys.path.remove(folder)


@cache
def _run_file(file: Path, content: bytes) -> ModuleType:
    """Once for each content, so that its classes stay the same classes."""
    spec = util.spec_from_file_location(f"_users_{file.stem}", file)
    assert spec and spec.loader  # Any path that ends in .py has both.
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
