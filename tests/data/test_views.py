import numpy as np
import torch
from torch.nn import functional as F

from compress.config.stages import Augment
from compress.data.decode import decode
from compress.data.preprocess import Preprocess
from compress.data.views import Views

PREPROCESS = Preprocess(resize=36, size=(32, 32))


def likeness(a, b):
    return F.cosine_similarity(*(t.flatten(1) - t.flatten(1).mean(1, True) for t in (a, b)))


def test_the_first_round_is_what_inference_sees_and_the_second_its_mirror(views):
    pixels = np.stack([PREPROCESS.pixels(decode(file)) for file in views.split.files[:20]])
    first = views.render(range(20), PREPROCESS)
    assert likeness(first, torch.from_numpy(PREPROCESS.normalise(pixels))).mean() > 0.93
    assert torch.equal(views.render(range(len(views), len(views) + 20), PREPROCESS), first.flip(3))


def test_a_view_is_one_picture_at_any_resolution(views):
    chosen = range(5 * len(views), 5 * len(views) + 20)
    large, small = views.render(chosen, PREPROCESS), views.render(chosen, PREPROCESS.at(16))
    assert likeness(F.avg_pool2d(large, 2), small).min() > 0.97
    assert likeness(large, views.render(range(20), PREPROCESS)).mean() < 0.6


def test_without_augmentation_every_view_is_the_first(data):
    views = Views(data.train, PREPROCESS, Augment(flip=False, crop=1), seed=0)
    same_image = views.render(range(0, 6 * len(views), len(views)), PREPROCESS)
    assert (same_image == same_image[0]).all()


def test_a_grey_model_gets_one_channel(views):
    grey = Preprocess(resize=16, size=(16, 16), mean=(0.5,), std=(0.25,))
    assert views.render(range(3), grey).shape == (3, 1, 16, 16)
