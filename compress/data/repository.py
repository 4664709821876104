"""Choosing the Parquet files of one configuration in a Hugging Face repository, by split."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from compress.config.fields import as_list
from compress.data.files import Tree
from compress.data.splits import SPLIT_NAMES, split_named
from compress.errors import InputError, did_you_mean, some

DEFAULT = "default"
Files = dict[Path, str]  # each file's split, or "" if it is not train, val or test


def config_files(tree: Tree, files: list[Path], wanted: str | None) -> Files:
    """Return the files of the `wanted` configuration, or of the default or only one."""
    configs, default = _from_card(tree, files)
    configs = configs or _from_folders(tree, files)
    name = wanted or (next(iter(configs)) if len(configs) == 1 else default)
    if name not in configs:
        raise InputError(
            f"{tree.root} holds the configurations {some(configs, 20)}. Choose one with "
            f"--data-config.{did_you_mean(wanted or '', configs)}"
        )
    return configs[name]


def _from_folders(tree: Tree, files: list[Path]) -> dict[str, Files]:
    """Infer configurations and splits from the files' paths, for a repository with no card."""
    configs: dict[str, Files] = defaultdict(dict)
    for file in files:
        *folders, _ = parts = file.relative_to(tree.root).parts
        name = "/".join(f for f in folders if f != "data" and f.lower() not in SPLIT_NAMES)
        configs[name or DEFAULT][file] = next(filter(None, map(split_named, parts[::-1])), "")
    return configs


def _from_card(tree: Tree, files: list[Path]) -> tuple[dict[str, Files], str]:
    """Return the configurations that README.md declares and that are on disk, and its default."""
    configs: dict[str, Files] = defaultdict(dict)
    default, card = DEFAULT, tree.root / "README.md"
    front = card.is_file() and re.match(rb"\s*---\s(.*?)\n---", card.read_bytes(), re.DOTALL)
    try:
        for config in yaml.safe_load(front[1]).get("configs", []) if front else []:
            name = str(config["config_name"])
            default = name if config.get("default") else default
            for split, pattern in _patterns(config):
                for file in files:
                    if fnmatchcase(tree.relative(file), pattern.replace("**/", "*")):
                        configs[name][file] = split_named(split or file.name)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"The `configs` at the top of {card} cannot be read ({error!r}). Correct them, or "
            "pass the folder of one configuration as --data."
        ) from error
    return configs, default


def _patterns(config: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the file patterns of a configuration, each with the split that it states, if any."""
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    return [
        (entry["split"] if isinstance(entry, dict) else "", folder + pattern)
        for entry in as_list(config.get("data_files", "*"))
        for pattern in as_list(entry["path"] if isinstance(entry, dict) else entry)
    ]
