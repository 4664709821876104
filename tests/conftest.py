import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # The tests run side by side, one a core.

import pytest
import torch
from hypothesis import settings
from support import TINY, write_images

import compress
from compress.config.model import ModelOptions
from compress.config.stages import Augment
from compress.data.preprocess import Preprocess
from compress.data.read import read_data
from compress.data.views import Views
from compress.networks.loading.load import load

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for seed, (split, count) in enumerate({"train": 40, "val": 14, "test": 20}.items()):
        write_images(root / split, count, seed=seed)
    return root


@pytest.fixture(scope="session")
def teacher_folder(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("teacher")
    compress.teach(model=TINY, data=photos, out=out, input_size=32, train={"steps": 80})
    return out


@pytest.fixture
def teacher(teacher_folder):
    return load(str(teacher_folder), ModelOptions())


@pytest.fixture(scope="session")
def data(photos):
    return read_data(photos)


@pytest.fixture(scope="session")
def views(data):
    return Views(data.train, Preprocess(resize=36, size=(32, 32)), Augment(), seed=0)
