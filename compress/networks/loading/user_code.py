"""The user's own modules: given in Python, or built by a factory."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import cache
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

from torch import Tensor, nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import prune

from compress.config.recipe import MODEL_FORMS
from compress.errors import InputError, did_you_mean
from compress.runtime import step_cache

_modules: ContextVar[dict[str, nn.Module] | None] = ContextVar("modules", default=None)
_imported_by_factory: dict[str, set[str]] = {}


@contextmanager
def registered_modules(modules: dict[str, nn.Module]) -> Iterator[None]:
    """While inside, `python:NAME` builds a copy of one of these."""
    token = _modules.set(modules)
    try:
        yield
    finally:
        _modules.reset(token)


def registered_module(name: str) -> tuple[nn.Module, bool]:
    """A copy of the module, and whether it seems trained."""
    if (module := (_modules.get() or {}).get(name)) is None:
        raise InputError(
            f"The {name} was an nn.Module given in Python, which no file can name. Give it to "
            "compress.run again, or build it in a file.py:factory."
        )
    while isinstance(module, nn.DataParallel | DistributedDataParallel | OptimizedModule):
        module = next(module.children())
    # A masked weight is computed from two tensors, and `deepcopy` refuses such a result.
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(each): each.detach().cpu() for each in held if isinstance(each, Tensor)}
    module = _without_masks(deepcopy(module, computed)).cpu()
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
    return _without_masks(module), trained


def code_digest(module: nn.Module, origin: str) -> str:
    """Return a digest of the user's files behind a module: its classes', and its factory's."""
    defining = {type(part).__module__ for part in module.modules()} | {origin}
    files = {
        name: getattr(each, "__dict__", {}).get("__file__")
        for name, each in sys.modules.copy().items()
    }
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    own = {name: file for name, file in files.items() if file and not file.startswith(libraries)}
    starts = {Path(own[name]) for name in defining & own.keys()}
    starts |= {Path(origin)} if origin.endswith(".py") else set()
    imported = {
        Path(file) for name, file in own.items() if name in _imported_by_factory.get(origin, ())
    }
    return step_cache.digest(
        *(file.read_bytes() for file in sorted(starts | imported) if file.is_file())
    )


def _without_masks(module: nn.Module) -> nn.Module:
    """Make the masks of `torch.nn.utils.prune` permanent, since they would block real pruning."""
    for part in module.modules():
        for name in [name.removesuffix("_mask") for name, _ in part.named_buffers(recurse=False)]:
            if hasattr(part, f"{name}_orig"):
                prune.remove(part, name)
    return module


@contextmanager
def _imported(origin: str) -> Iterator[ModuleType]:
    """Import as Python runs a script: what lies beside the file, or in this folder, is found."""
    file = Path(origin)
    folder = str(file.parent if origin.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    before = set(sys.modules)
    try:
        yield (
            _run_file(file, file.read_bytes()) if origin.endswith(".py") else import_module(origin)
        )
    finally:
        sys.path.remove(folder)
        _imported_by_factory.setdefault(origin, set()).update(sys.modules.keys() - before)


@cache
def _run_file(file: Path, content: bytes) -> ModuleType:
    """Once for each content, so that its classes stay the same classes."""
    spec = util.spec_from_file_location(f"_users_{file.stem}", file)
    assert spec and spec.loader  # Any path that ends in .py has both.
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    # From these very bytes: Python's cached bytecode can miss an edit made within a second.
    exec(compile(content, file, "exec"), vars(module))
    return module
