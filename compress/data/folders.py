"""Reading splits and classes from the names of folders."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from compress.data.files import Folder, Tree, scan
from compress.data.hints import Hints
from compress.data.splits import SPLIT_NAMES, UNLABELLED, Row, split_named, storable
from compress.errors import InputError, some

Levels = tuple[int, ...]  # the depths, from 1, of the folders whose names make up a class name


class Place(NamedTuple):
    """What a folder's path says about its images: their split and their possible classes."""

    split: str
    groups: Folder  # the folders that could name the class, outermost first


@dataclass(frozen=True)
class Layout:
    """One interpretation of a folder tree, which gives a `Place` to each folder of images.

    A folder that lies beside the split folders has no place, and is left out.
    """

    tree: Tree
    places: dict[Folder, Place]

    @property
    def has_splits(self) -> bool:
        return any(place.split for place in self.places.values())

    @cached_property
    def _training(self) -> list[Folder]:
        """The possible class folders of the training images, or of all if there is no train."""
        places = self.places.values()
        training = [place for place in places if place.split == "train"] or places
        return [place.groups for place in training if place.groups]

    @property
    def has_classes(self) -> bool:
        return len(set(self._training)) > 1

    def classes(self, levels: Levels) -> list[str]:
        """Return the sorted class names that the folders at `levels` give."""
        return sorted({_class_name(groups, levels) for groups in self._training})

    def choices(self) -> list[Levels]:
        """Return the levels that could name the classes.

        Those are each single depth, and each run of depths from the top that gives more classes,
        because it tells folders of the same name apart.
        """
        found: list[Levels] = []
        for depth in range(1, max(map(len, self._training), default=1) + 1):
            found.append((depth,))
            joined = tuple(range(1, depth + 1))
            if len(self.classes(joined)) > max(len(self.classes(each)) for each in found):
                found.append(joined)
        return found

    def is_shallow(self) -> bool:
        """Return whether every outer folder holds images directly, and most images lie there."""
        sizes = [(at.groups, len(self.tree.pictures[each])) for each, at in self.places.items()]
        direct = sum(size for groups, size in sizes if len(groups) == 1)
        deeper = sum(size for groups, size in sizes if len(groups) > 1)
        return direct > deeper and all(groups[:1] in self._training for groups in self._training)

    def rows(self, levels: Levels, keep_loose: bool) -> list[Row]:
        """List the images. Those that lie beside class folders are left out unless `keep_loose`."""
        labelled = {place.split for place in self.places.values() if place.groups}
        rows = []
        for folder, place in self.places.items():
            if place.groups or keep_loose or place.split not in labelled:
                name = _class_name(place.groups, levels)
                rows += [Row(file, name, place.split) for file in self.tree.pictures[folder]]
        return rows


def _class_name(groups: Folder, levels: Levels) -> str:
    """Join the names at `levels`. A branch that ends above a level gives its last name."""
    if not groups:
        return UNLABELLED
    reached = sorted({min(level, len(groups)) for level in levels})
    return storable("/".join(groups[level - 1] for level in reached))


def layouts(tree: Tree) -> list[Layout]:
    """Return the layout of `tree`, or two if `train` could be either a class or a split.

    The split folders may lie at the top, inside one wrapping folder, or inside every class folder.
    """
    folders = list(tree.pictures)
    nested = [folder for folder in folders if folder]
    plain = Layout(tree, {folder: Place("", folder) for folder in folders})
    for level in range(max(map(len, folders), default=0)):
        deep = [folder for folder in folders if len(folder) > level]
        names = {folder[level] for folder in deep}
        if not (splits := _splits_among(names)):
            continue
        wrapped = len({folder[:level] for folder in deep}) == 1
        places = {
            folder: Place(split, (() if wrapped else folder[:level]) + folder[level + 1 :])
            for folder in deep
            if (split := splits.get(folder[level]))
        }
        layout, others = Layout(tree, places), names - splits.keys()
        several = len(set(splits.values())) > 1
        exact = all(name.lower() in SPLIT_NAMES for name in splits)
        if not others and (several or (exact and wrapped and len(deep) == len(nested))):
            return [layout]
        outnumber = "train" in splits.values() and len(others) < len(splits)
        if wrapped and several and (outnumber or (exact and layout.has_classes)):
            return [layout]
        if wrapped and layout.has_classes and (exact or several):
            return [plain, layout]
    return [plain]


def _splits_among(names: Iterable[str]) -> dict[str, str]:
    """Map folders to splits. Beside `train`, a folder such as `train_masks` is no part of it."""
    splits = {name: split for name in names if (split := split_named(name))}
    exact = {SPLIT_NAMES.get(name.lower()) for name in splits}
    ignored = {name for name in splits if splits[name] in exact and name.lower() not in SPLIT_NAMES}
    return {name: split for name, split in splits.items() if name not in ignored}


def choose_classes(possible: list[Layout], hints: Hints) -> tuple[Layout, Levels]:
    """Decide which folders are the classes.

    Raise InputError if that stays ambiguous. If two layouts give the same classes, the one with
    splits is chosen.
    """
    first = possible[0]
    if hints.options.class_depth or not hints.labels:
        return first, tuple(hints.options.class_depth or [1])
    choices = [(layout, levels) for layout in possible[::-1] for levels in layout.choices()]
    classes = {at: layout.classes(levels) for at, (layout, levels) in enumerate(choices)}
    if len(choices) == 1:
        return choices[0]
    if not (best := hints.fitting(classes)):
        if len(possible) == 1 and first.is_shallow():
            return first, (1,)
        best = [at for at in classes if len(classes[at]) > 1] or [0]
    if all(_same_classes(choices[best[0]], choices[at]) for at in best):
        return choices[best[0]]
    flags = (
        f"\n  --class-depth {','.join(map(str, levels))} gives {len(names)}: {some(names, 4)}"
        for levels in first.choices()
        if len(names := first.classes(levels)) > 1
    )
    raise InputError(
        f"The folders in {first.tree.root} are nested, and more than one level could be the "
        f"classes. Choose one:{''.join(flags)}\nIf the outer folders are splits, name them train, "
        "val and test, or pass the one to use as --data."
    )


def _same_classes(one: tuple[Layout, Levels], other: tuple[Layout, Levels]) -> bool:
    """Return whether two interpretations give the same classes, perhaps under other names."""
    (layout, levels), (other_layout, other_levels) = one, other
    if layout is not other_layout:
        return layout.classes(levels) == other_layout.classes(other_levels)
    groups = [place.groups for place in layout.places.values()]
    return one_to_one([(_class_name(g, levels), _class_name(g, other_levels)) for g in groups])


def one_to_one(pairs: Collection[tuple[object, object]]) -> bool:
    """Return whether each first value goes with one second value, and the other way round."""
    return len(set(pairs)) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def image_files(folder: Path) -> list[Path]:
    """Return every image under `folder`, in order of their paths."""
    return sorted(file for files in scan(folder).pictures.values() for file in files)
