"""Files that released versions wrote. They are never made again."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from compress.networks.load import load
from compress.pipeline.recipes import load_recipe
from compress.recipe import ModelOptions

FORMAT_1 = Path(__file__).with_name("format-1")


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_a_pruned_student_gives_the_answers_that_it_gave():
    network = load(str(FORMAT_1), ModelOptions())
    logits = network.logits(torch.linspace(-2, 2, 3 * 32 * 32).view(1, 3, 32, 32))[0]
    expected = json.loads((FORMAT_1 / "logits.json").read_bytes())
    assert logits.tolist() == pytest.approx(expected, abs=1e-4)


def test_a_searchs_recipe_opens_whole_and_still_trains_its_norms():
    recipe = load_recipe(file := FORMAT_1 / "recipe.yaml", {})
    assert contains(recipe.model_dump(mode="json"), yaml.safe_load(file.read_bytes()))
    assert not any(turn.shrink.fold_norms for turn in recipe.rounds)
