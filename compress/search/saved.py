"""A finished search on disk: its history in trials.json, and its tensors in trials.safetensors."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from compress.config.checking import validate
from compress.config.recipe import Recipe
from compress.config.stages import Distill, Round
from compress.data.splits import Data
from compress.errors import InputError
from compress.networks.network import Network
from compress.networks.packing import pack, unpack
from compress.search.evaluator import Student
from compress.search.history import History
from compress.search.latency import LatencyModel

RECORD, TENSORS = "trials.json", "trials.safetensors"


class Teaching(BaseModel):
    """What all the students of a search learn from."""

    assistant: str | None
    distill: Distill


class StoredStudent(BaseModel):
    """What rebuilds a trial's network from its backbone."""

    rounds: list[Round]
    terms: list[str]  # the columns of its losses
    packed: dict[str, Any]  # as `pack` gives it, with each tensor replaced by its digest


class SearchRecord(BaseModel):
    """The schema of trials.json."""

    format: Literal[1] = 1
    recipe: dict[str, Any]  # as the user gave it
    time: float | None  # the first `--time`, by which large data sets were sampled
    data: str  # a digest of the images and their labels
    sizes: tuple[int, int]  # of the parts of val and test that were used
    seconds: float  # spent so far
    teaching: Teaching
    backbones: dict[str, str | None]  # what loads each one from any folder; None is the teacher
    latency: list[LatencyModel]
    reference_ms: float
    history: History
    students: dict[int, StoredStudent] = {}


def search_files(
    record: SearchRecord, students: Mapping[int, Student], backbones: Mapping[str, Network]
) -> dict[str, bytes]:
    """Return the two files. A tensor is stored once, and not at all if its backbone has it."""
    history, stored = record.history, {}
    tensors: dict[str, Tensor] = {}
    known = {name: _by_digest(network.module.state_dict()) for name, network in backbones.items()}
    for number, student in students.items():
        name = history.backbone(history.trials[number])
        packed = pack(student.network, backbones[name])
        state = packed.pop("state")
        tensors |= {key: each for key, each in _by_digest(state).items() if key not in known[name]}
        packed["state"] = {key: _digest(tensor) for key, tensor in state.items()}
        terms = list(student.losses[0]) if student.losses else []
        stored[number] = StoredStudent(rounds=student.rounds, terms=terms, packed=packed)
        tensors[f"{number}.losses"] = torch.tensor([[*step.values()] for step in student.losses])
        tensors[f"{number}.logits"] = torch.from_numpy(student.logits)
    # Unlike pydantic's JSON mode, `json` passes on a file name that is not valid Unicode.
    text = json.dumps(record.model_copy(update={"students": stored}).model_dump())
    copies = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    return {RECORD: text.encode(), TENSORS: save(copies)}


@dataclass(frozen=True)
class SavedSearch:
    """The saved trials in a run folder. Tensors are read when a student is asked for."""

    folder: Path
    record: SearchRecord

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the folder's record. Raise InputError if it has none, or one that is unreadable."""
        if not all((folder / name).is_file() for name in (RECORD, TENSORS, "report.json")):
            raise InputError(
                f"{folder} holds no finished search with saved trials. `edge-compress run` with a "
                "budget makes one, and the same command resumes one that was interrupted."
            )
        try:
            return cls(folder, SearchRecord(**json.loads((folder / RECORD).read_bytes())))
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{folder / RECORD} is damaged, or from a newer edge-compress. Upgrade, or run the "
                "search again."
            ) from error

    def recipe(self, **changes: Any) -> Recipe:
        """Return the recipe that reads the same images as the search did."""
        return validate(Recipe, self.record.recipe | {"time": self.record.time} | changes)

    def require_data(self, data: Data) -> None:
        """Raise InputError unless these are the images that the trials were made and scored on."""
        if data.identity != self.record.data:
            raise InputError(
                f"The images or labels have changed since the search in {self.folder}, so its "
                "scores no longer hold. Search again, with --overwrite and without --continue. "
                "That reuses the teacher's outputs for the training images that it knows."
            )

    def student(self, number: int, backbone: Network) -> Student:
        """Rebuild a trial's student. Raise InputError if one of its tensors cannot be found."""
        stored, known = self.record.students[number], _by_digest(backbone.module.state_dict())
        try:
            with safe_open(self.folder / TENSORS, "pt") as file:
                state = {
                    name: known[key] if key in known else file.get_tensor(key)
                    for name, key in stored.packed["state"].items()
                }
                losses, logits = (file.get_tensor(f"{number}.{x}") for x in ("losses", "logits"))
        except SafetensorError as error:
            raise InputError(
                f"Trial {number} cannot be rebuilt: {self.folder / TENSORS} is damaged, or the "
                f"weights of {backbone.architecture} have changed. Run the search again."
            ) from error
        network = unpack(stored.packed | {"state": state}, backbone)
        steps = [dict(zip(stored.terms, row, strict=True)) for row in losses.tolist()]
        return Student(network, stored.rounds, steps, logits.numpy())


def _digest(tensor: Tensor) -> str:
    content = tensor.flatten().contiguous().view(torch.uint8).numpy().data
    return f"{sha256(content).hexdigest()[:24]}-{'x'.join(map(str, tensor.shape))}"


def _by_digest(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {_digest(tensor): tensor for tensor in state.values()}
