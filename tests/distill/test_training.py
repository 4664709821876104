from copy import copy
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import head, network_of, tiny, unit
from torch import nn

from compress import InputError
from compress.config.stages import Distill, Loss, Shrink
from compress.distill import stage
from compress.distill import teacher_outputs as teacher_module
from compress.distill.features import feature_layers, forward
from compress.distill.norms import recentre_norms
from compress.distill.schedule import Schedule, batches
from compress.distill.teacher_outputs import TeacherOutputs
from compress.errors import StageError
from compress.networks.head import head_of, with_new_head
from compress.runtime.clock import Clock
from compress.shrink.head_fit import fit_head
from compress.shrink.stage import shrink


def distill(teacher, student, views, options, clock):
    source = teacher and stage.prepare_teacher(teacher, views, options, clock)
    return stage.distill(source, student, views, options, clock)


def pair_layers(teacher, student, options):
    return feature_layers(teacher, "teacher", options), feature_layers(student, "student", options)


def accuracy(network, views):
    unseen = np.arange(50 * len(views), 51 * len(views))
    guesses = network.logits(views.render(unseen, network.preprocess)).argmax(1).numpy()
    return (guesses == network.task.targets(views.split)).mean()


def test_a_student_learns_from_the_teacher_alone(teacher, views):
    student = network_of(nn.Sequential(unit(3, 8, 2), unit(8, 16, 2), head(16)), 24)
    options = Distill(steps=100, loss={"kd": 1}, learning_rate=0.01)
    assert accuracy(student, views) < 0.6
    assert accuracy(distill(teacher, student, views, options, Clock())[0].network, views) > 0.9


@pytest.mark.parametrize("term", ["sp", "feature_maps", "pooled_features"])
def test_each_feature_term_falls_and_leaves_no_adapter_behind(teacher, views, term):
    student = network_of(nn.Sequential(unit(3, 8, 2), unit(8, 16, 2), head(16)), 24)
    options = Distill(steps=60, loss={term: 1}, learning_rate=0.01, stages=2)
    trained, _ = distill(teacher, student, views, options, Clock())
    losses = [step[term] for step in trained.losses]
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:3])
    assert trained.network.module.state_dict().keys() == student.module.state_dict().keys()


@pytest.mark.parametrize("cached", [0, 1])
def test_the_teacher_is_never_changed_even_as_its_own_student(views, cached):
    teacher = network_of(nn.Sequential(unit(3, 8), nn.Dropout(), head(8)))
    state = {key: value.clone() for key, value in teacher.module.state_dict().items()}
    distill(teacher, teacher, views, Distill(steps=2, views=cached), Clock())
    assert all(torch.equal(state[key], value) for key, value in teacher.module.state_dict().items())
    assert not any(part.training for part in teacher.module.modules())


def test_a_cached_output_belongs_to_that_very_view(teacher, views):
    source = TeacherOutputs(teacher, views, ["3"], pooled=False)
    source.cache(3 * len(views) + 7, Clock())
    for batch in islice(batches(len(views), source.cached, 8, seed=1), 0, 60, 6):
        fresh = forward(teacher.module, views.render(batch, teacher.preprocess), ["3"])
        cached = source.for_batch(batch, torch.device("cpu"))
        assert torch.allclose(cached.logits, fresh.logits, atol=1e-4)
        assert torch.allclose(cached.features[0], fresh.features[0], atol=1e-4)


def test_an_extra_view_takes_the_outputs_for_its_image_or_else_for_its_class(teacher, views):
    options, count = Distill(views=0.5, extra_views=True), len(views)
    source = stage.prepare_teacher(teacher, views, options, Clock())
    plain = teacher.logits(teacher.render(views, range(count // 2)))
    labels = teacher.task.targets(views.split)
    stream = batches(count, source.served, 8, 0, source.members)
    seen = np.concatenate(list(islice(stream, count)))
    assert set(seen) == set(range(8 * count))
    for view, logits in zip(seen, source.for_batch(seen, torch.device("cpu")).logits, strict=True):
        image = view % count
        alike = [image] if image < len(plain) else labels[: len(plain)] == labels[image]
        assert torch.allclose(logits, plain[alike].mean(0), atol=1e-4)


def test_extra_views_need_a_label_or_a_cached_view_and_no_feature_maps(teacher, views):
    options = Distill(views=0.5, extra_views=True)
    maps = stage.prepare_teacher(teacher, views, options.updated(loss=Loss(sp=1)), Clock())
    assert (maps.served, maps.members) == (len(views) // 2, None)
    unlabelled = copy(views)
    unlabelled.split = views.split.unlabelled()
    source = stage.prepare_teacher(teacher, unlabelled, options, Clock())
    assert list(source.members) == list(range(len(views) // 2))


def test_maps_too_large_to_cache_are_computed_live(teacher, views, monkeypatch):
    monkeypatch.setattr(teacher_module, "CACHE_LIMIT", 10_000)
    trained, explicit = distill(teacher, teacher, views, Distill(steps=3, loss={"sp": 1}), Clock())
    assert (explicit.views, len(trained.losses)) == (0, 3)


@given(st.integers(2, 70), st.integers(2, 300) | st.none(), st.integers(2, 40))
@example(33, None, 32)
def test_batches_are_full_cached_and_free_of_repeats(images, cached, size):
    for batch in islice(batches(images, cached, size, seed=0), 40):
        assert len(set(batch % images)) == len(batch) == min(size, images, cached or images)
        assert batch.max() < (cached or np.inf)


def test_every_cached_view_gets_its_turn():
    assert set(np.concatenate(list(islice(batches(8, 20, 4, seed=0), 6)))) == set(range(20))


def test_a_feature_is_read_before_an_in_place_relu():
    module = nn.Sequential(unit(3, 8), head(8))
    assert forward(module, torch.randn(2, 3, 8, 8), ["0.1"]).features[0].min() < 0


def test_unequal_depths_pair_the_ends_of_stages(teacher):
    student = network_of(
        nn.Sequential(unit(3, 8), unit(8, 8, 2), unit(8, 8), unit(8, 8, 2), head(8))
    )
    assert pair_layers(teacher, student, Distill(loss={"sp": 1}, stages=2)) == (
        ["1", "3"],
        ["2", "3"],
    )
    named = Distill(loss={"sp": 1}, layers={"1.bn2": "0.1"})
    assert pair_layers(teacher, student, named) == (["1.bn2"], ["0.1"])
    with pytest.raises(InputError, match=r"teacher has no layer '0\.7'"):
        pair_layers(teacher, student, Distill(loss={"sp": 1}, layers={"0.7": "0.1"}))


def test_a_head_that_only_runs_in_training_does_not_break_a_pruned_student(views):
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.main, self.extra = unit(3, 16), head(16), head(16)

        def forward(self, x):
            x = self.body(x)
            return (self.main(x), self.extra(x)) if self.training else self.main(x)

    teacher = network_of(TwoHeads())
    student, _ = shrink(teacher, views, Shrink(width=0.5))
    trained, _ = distill(teacher, student, views, Distill(steps=2), Clock())
    assert trained.network.structure.parameters == 8 * 27 + 2 * 8 + 8 * 3 + 3


def test_a_loss_that_is_not_finite_stops_the_run(teacher, views):
    with pytest.raises(StageError, match="diverged"):
        distill(
            teacher,
            teacher,
            views,
            Distill(steps=30).model_copy(update={"learning_rate": 1e30}),
            Clock(),
        )


class Metronome:
    """A clock that the test advances."""

    def __init__(self, seconds):
        self.seconds, self.elapsed = seconds, 0.0

    @property
    def left(self):
        return max(0, self.seconds - self.elapsed)


@given(st.floats(0, 100), st.floats(0.05, 0.5), st.floats(-1e-4, 1e-4))
def test_a_timed_schedule_ends_on_time_and_replays_from_its_steps(
    seconds, seconds_per_image, drift
):
    clock, rates = Metronome(seconds), []
    for rate in Schedule(100_000, clock):
        rates.append(rate)
        clock.elapsed += seconds_per_image * (1 + drift * len(rates))
    assert clock.elapsed == pytest.approx(seconds, rel=0.1, abs=11 * seconds_per_image)
    assert list(Schedule(len(rates), Clock())) == rates


def test_recentred_norms_compute_the_same_in_eval_and_nearly_so_in_training(views):
    network = network_of(tiny(), 32)
    images = views.render(range(64), network.preprocess)
    recentred = recentre_norms(network, views)
    assert torch.allclose(recentred.logits(images), network.logits(images), atol=1e-4)
    assert torch.allclose(recentred.module.train()(images), network.logits(images), atol=1e-2)


def test_a_new_head_is_fitted_without_training(teacher, views):
    blank = replace(with_new_head(teacher, 3), labels=teacher.labels[::-1])
    assert accuracy(fit_head(blank, views), views) > 0.9


def test_a_fitted_head_reads_weak_channels_beside_loud_ones(teacher, views):
    uneven = teacher.copy()
    scales = torch.tensor([1e3] + [1.0] * 31)
    head_of(uneven).register_forward_pre_hook(lambda _, args: args[0] * scales)
    assert accuracy(fit_head(uneven, views), views) > 0.9


def test_an_untrained_network_keeps_its_initialisation(views):
    student = replace(network_of(tiny(), 32), trained=False)
    trained, _ = distill(None, student, views, Distill(steps=1, loss={"labels": 1}), Clock())
    scales = [network.module[3].bn2.weight for network in (student, trained.network)]
    assert torch.allclose(*scales, atol=1e-3)


def test_frozen_layers_do_not_move(views):
    student = network_of(tiny(), 32)
    trained, _ = distill(
        None, student, views, Distill(steps=3, freeze=0.5, loss={"labels": 1}), Clock()
    )
    before, after = student.module.state_dict(), trained.network.module.state_dict()
    moved = {key.rpartition(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert "1.conv2" in moved and not moved & {"0.0", "0.1", "1.conv1", "1.bn1"}
