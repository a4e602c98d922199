"""Shortened codes, superclasses as early targets, and a middle loss under backprop."""

from dataclasses import replace

import pytest
import torch

import layerwise
from layerwise.solving.codes import shortened
from layerwise.training.checks import check_plan

PAIRS = [index // 2 for index in range(10)]


@pytest.mark.parametrize("k, length", [(2, 1), (10, 4), (10, 8), (100, 7), (100, 32)])
def test_a_shortened_obv_has_its_own_columns_and_tells_all_classes_apart(k, length):
    book = layerwise.obv(k)
    for seed in range(3):
        short = shortened(book, length, seed)
        assert short.shape == (k, length) and len(short.unique(dim=0)) == k
        assert ((book.T @ short).amax(0) == k).all() and (short.sum(0).abs() < k).all()


def test_early_blocks_learn_as_if_the_superclasses_were_the_classes(garments, tiny):
    def grouped(split):
        return layerwise.Split(split.images, torch.tensor(PAIRS)[split.labels])

    splits = {name: grouped(getattr(garments, name)) for name in ("train", "validation", "test", "pool")}
    plan = tiny.but(readout="linear", views=1)
    coarse = layerwise.fit(replace(garments, classes=tuple("abcde"), **splits), plan=plan)
    mixed = layerwise.fit(garments, plan=plan, superclasses=PAIRS, superclass_blocks=2)
    likeness = [
        torch.cosine_similarity(ours.filters, theirs.filters).abs().mean()
        for ours, theirs in zip(mixed.blocks, coarse.blocks, strict=True)
    ]
    assert min(likeness[:2]) > 0.99 > 0.9 > likeness[2] and len(mixed.classes) == 10


def test_a_middle_loss_pulls_the_middle_blocks_channels_toward_the_code(garments, tiny):
    plan = tiny.but(rule="backprop", widths=(6, 10, 8), code="bnv", head=False, readout="linear", views=1)

    def read_by_channels(weight):
        network = layerwise.fit(garments, plan=plan, middle_loss=weight, descent={"epochs": 4})
        maps = (
            network.block2(network.block1(network.stem(garments.test.images / 255))) + network.block2.centre
        )
        return (maps.mean((2, 3)).view(-1, 2, 10).sum(1).argmax(1) == garments.test.labels).double().mean()

    assert read_by_channels(0) < 0.25 < 0.45 < read_by_channels(1)


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"code_length": 3}, "Raise `code_length` to 4"),
        ({"superclasses": [0, 1]}, "each of the 10 classes"),
        ({"superclasses": [0, 2] * 5}, "skip none"),
        ({"superclasses": [0] * 10}, "two or more"),
        ({"superclasses": PAIRS, "superclass_blocks": 3}, "Lower `superclass_blocks`"),
        ({"superclasses": PAIRS, "rule": "patches"}, "no targets of their own"),
        ({"superclasses": PAIRS, "rule": "backprop"}, "`middle_loss`"),
    ],
)
def test_targets_that_cannot_work_are_refused(garments, tiny, settings, words):
    with pytest.raises(layerwise.UserError, match=words):
        layerwise.fit(garments, plan=tiny, **settings)


def test_a_longer_shortlist_keeps_the_filters_of_a_long_code_as_varied_as_a_short_code_s(garments, tiny):
    def likeness(**changes):
        plan = tiny.but(widths=(12,), readout="linear", code="random", single_classes=False, **changes)
        filters = layerwise.fit(garments, plan=plan).blocks[0].weight.flatten(1)
        unit = filters / filters.norm(dim=1, keepdim=True)
        return float((unit @ unit.T).square().fill_diagonal_(0).amax(1).mean())

    short, crowded = likeness(), likeness(m=8, max_splits=128)
    assert likeness(m=8, max_splits=128, shortlist=48) < short + 0.1 < crowded


def test_a_shortlist_too_long_for_the_memory_is_refused_before_training(garments):
    plan = layerwise.Plan(widths=(256, 256), readout="linear", max_splits=512)
    within = layerwise.Resources(memory=2**31)
    check_plan(plan, garments, within)
    with pytest.raises(layerwise.UserError, match="shortlist"):
        check_plan(plan.but(shortlist=500), garments, within)
