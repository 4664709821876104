"""Loading the user's own modules, which are passed in Python or built by a factory."""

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

from compress.config.recipe import MODEL_SYNTAX
from compress.errors import InputError, did_you_mean
from compress.runtime import step_cache

_modules: ContextVar[dict[str, nn.Module] | None] = ContextVar("modules", default=None)
_imported_by_factory: dict[str, set[str]] = {}


@contextmanager
def registered_modules(modules: dict[str, nn.Module]) -> Iterator[None]:
    """Make `python:NAME` refer to these modules for the duration of the context."""
    token = _modules.set(modules)
    try:
        yield
    finally:
        _modules.reset(token)


def registered_module(name: str) -> tuple[nn.Module, bool]:
    """Return a CPU copy of the registered module, and whether it seems to be trained.

    A module counts as untrained if it has BatchNorms and all their variances are still 1.
    """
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


def from_factory(source: str, factory: str) -> tuple[nn.Module, bool]:
    """Call a factory in a file or module, and return its module and whether that is trained.

    The factory is called twice: random weights differ between the builds, and loaded weights do
    not. Raise InputError if it fails or does not return an `nn.Module`.
    """
    try:
        with _imported(source) as code:
            if not hasattr(code, factory):
                raise LookupError(f"it has no {factory}.{did_you_mean(factory, vars(code))}")
            module, again = getattr(code, factory)(), getattr(code, factory)()
    except Exception as error:  # The user's code can raise anything.
        raise InputError(
            f"Cannot build {source}:{factory}: {type(error).__name__}: {error}\n"
            "A factory takes no arguments and returns an nn.Module. "
            f"Name a model as {MODEL_SYNTAX}."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{source}:{factory} returned {type(module).__name__}, not an nn.Module.")
    pairs = zip(module.parameters(), again.parameters(), strict=True)
    trained = any(one.equal(other) and one.ndim > 1 and one.std() > 0 for one, other in pairs)
    return _without_masks(module), trained


def code_digest(module: nn.Module, source: str) -> str:
    """Return a digest of the user's source files that define the module or its factory.

    Files that the factory imported are included, and installed libraries are not.
    """
    names = {type(part).__module__ for part in module.modules()}
    names |= {source, *_imported_by_factory.get(source, ())}
    files = [getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names]
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    own = {Path(file) for file in files if file and not file.startswith(libraries)}
    own |= {Path(source)} if source.endswith(".py") else set()
    return step_cache.digest(*(file.read_bytes() for file in sorted(own) if file.is_file()))


def _without_masks(module: nn.Module) -> nn.Module:
    """Make the masks of `torch.nn.utils.prune` permanent, since they would block real pruning."""
    for part in module.modules():
        for name in [name.removesuffix("_mask") for name, _ in part.named_buffers(recurse=False)]:
            if hasattr(part, f"{name}_orig"):
                prune.remove(part, name)
    return module


@contextmanager
def _imported(source: str) -> Iterator[ModuleType]:
    """Import a .py file or a module, and record the other modules that this imports.

    The file's folder, or the working directory for a module, is on `sys.path` during the context.
    """
    file, is_script = Path(source), source.endswith(".py")
    folder = str(file.parent if is_script else Path.cwd())
    sys.path.insert(0, folder)
    before = set(sys.modules)
    try:
        yield _run_file(file, file.read_bytes()) if is_script else import_module(source)
    finally:
        sys.path.remove(folder)
        _imported_by_factory.setdefault(source, set()).update(sys.modules.keys() - before)


@cache
def _run_file(file: Path, content: bytes) -> ModuleType:
    """Execute a file as a module, once for each content, so that its classes keep their identity.

    `content` is compiled directly, because Python's bytecode cache can miss an edit that was made
    within the last second.
    """
    spec = util.spec_from_file_location(f"_users_{file.stem}", file)
    assert spec and spec.loader  # Any path that ends in .py has both.
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    exec(compile(content, file, "exec"), vars(module))
    return module
