"""Checks that need no torch, so that a typo is answered before torch takes seconds to load.

They refuse only what is certainly wrong, and leave the rest to the code that loads each input.
"""

import errno
import os
import re
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from compress.commands.ownership import require_free
from compress.config.recipe import MODEL_SYNTAX, Job, Recipe
from compress.errors import InputError, did_you_mean, shortened

# The keys of `compress.models.ARCHITECTURES`, which cannot be imported without torch.
BUILTIN = (
    *(f"resnet{depth}" for depth in (20, 32, 44, 56, 110)),
    *(f"wrn{shape}" for shape in ("16_1", "16_2", "16_4", "28_2", "28_10", "40_1", "40_2")),
)
PREFIXES = "timm", "torchvision", "builtin", "hf"
REGISTERED = re.compile(r"@register_model\b.*?^def (\w+)", re.DOTALL | re.MULTILINE)
QUOTED_KEY = re.compile(r"""^\s*['"]([\w.-]+)\*?['"]\s*:""", re.MULTILINE)


def check_job(job: Job) -> None:
    """Raise InputError for a missing file, an unknown model or target, or an unusable --out."""
    check_output(job, *job.sources)
    require_free(job.out, job.overwrite)
    check_inputs(*job.sources, job.data)
    if isinstance(job, Recipe) and job.target != "cpu":
        from compress.targets.named import target_named

        target_named(job.target)


def check_output(job: Job, *sources: str | Path | None) -> None:
    """Raise InputError if a path cannot be followed, or if the output would mix with an input."""
    folder, data = _resolved(job.out), _resolved(job.data)
    for source in filter(None, sources):
        path = _resolved(re.sub(r"(?<=\.py):\w+$", "", str(source)))
        replaced = folder in (path, path.parent) or path.parent == folder / "bundle"
        if replaced and path.suffix != ".py" and path.exists():
            raise InputError(
                f"{job.out} holds {source}, which this command reads. Choose another --out."
            )
    if folder.is_relative_to(data):
        raise InputError(
            f"{job.out} would be read as a class of {job.data}. Choose an --out outside it."
        )


def check_inputs(*inputs: str | Path | None) -> None:
    """Raise InputError unless each path exists and each text can be the name of a model."""
    for given in filter(None, inputs):
        if isinstance(given, Path):
            _require_file(given)
        elif not _resolved(given).exists():
            _check_model(given)


def _check_model(name: str) -> None:
    """Raise InputError if the name is certainly not that of a model."""
    origin, _, item = name.partition(":") if name.startswith("hf:") else name.rpartition(":")
    if origin in ("timm", "torchvision"):
        _check_published(origin, item)
    elif origin == "builtin" and item not in BUILTIN:
        raise InputError(f"There is no {name}. The built-in models: {', '.join(BUILTIN)}.")
    elif origin.endswith(".py"):
        _check_factory(_require_file(origin), item)
    elif name.lower().endswith(".onnx") or (not origin and os.sep in name):
        _require_file(name)
    elif not origin or not item:
        is_timms = name.partition(".")[0] in _names_in_source("timm")[0]
        hint = f" Did you mean 'timm:{name}'?" * is_timms
        raise InputError(f"{shortened(name)!r} is not a model. Name one as {MODEL_SYNTAX}.{hint}")
    elif origin.isidentifier() and origin not in (*PREFIXES, "python") and not _importable(origin):
        hint = did_you_mean(name, [f"{prefix}:{item}" for prefix in PREFIXES])
        raise InputError(f"There is no module {origin!r}. Name a model as {MODEL_SYNTAX}.{hint}")


def _check_published(library: str, name: str) -> None:
    """Look for the name in the library's source, since importing the library would load torch."""
    models, keys = _names_in_source(library)
    if not models or name in models or name in keys:  # With no source to read, any name passes.
        return
    architecture, _, tag = name.partition(".")
    tagged = [key for key in keys if key.startswith(f"{architecture}.")]
    # timm generates some tables of tags, so only a tag that it spells out nowhere is surely wrong.
    is_plausible = not tagged or any(key.endswith(tag) for key in keys)
    if library == "timm" and architecture in (*models, *keys) and is_plausible:
        return
    kind = "model" if library == "timm" else "classifier"
    raise InputError(f"{library} has no {kind} {name!r}.{did_you_mean(name, tagged or models)}")


@cache
def _names_in_source(library: str) -> tuple[list[str], list[str]]:
    """Return the registered models, and the keys of timm's tables of weights and former names."""
    spec = find_spec(library)
    files = Path(spec.origin).with_name("models").glob("*.py") if spec and spec.origin else []
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return REGISTERED.findall(source), QUOTED_KEY.findall(source) if library == "timm" else []


def _check_factory(file: Path, factory: str) -> None:
    """Raise InputError if the Python file certainly does not define `factory`."""
    code = file.read_text(encoding="utf-8", errors="replace")
    makes_names = re.search(r"import\s+\*|__getattr__|globals\(|locals\(|setattr|exec\(", code)
    if factory not in re.findall(r"\w+", code) and not makes_names:
        defined = re.findall(r"^(?:def|class) (\w+)", code, re.MULTILINE)
        raise InputError(
            f"Cannot build {file}:{factory}: it has no {factory}.{did_you_mean(factory, defined)}"
        )


def _importable(module: str) -> bool:
    return bool(PathFinder.find_spec(module, [str(Path.cwd())]) or find_spec(module))


def _require_file(given: str | Path) -> Path:
    path = _resolved(given)
    if not path.exists():
        beside = [entry.name for entry in path.parent.glob("*")]
        raise InputError(f"There is no folder or file {given}.{did_you_mean(path.name, beside)}")
    return path


def _resolved(given: str | Path) -> Path:
    """Return the real path, which need not exist. Raise InputError if it cannot be followed."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises on an unknown user)
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise InputError(
                f"Cannot open {shortened(given)}: {error.strerror}. Correct the name or the link."
            ) from None
    return path.resolve()
