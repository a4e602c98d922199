import numpy as np
import pytest
import scipy.linalg
import torch
from torch.nn import functional as F

import layerwise
from layerwise import Diverged, Resources, UserError
from layerwise.solving import conjugate_gradients, kernel, node_systems, rbf_fitter
from layerwise.solving.fitter import RidgeFitter, Validation
from layerwise.solving.rbf_fitter import RbfFitter
from layerwise.solving.selection import one_hot
from layerwise.training import checks, rbf_readouts

N, PENALTY, GAMMA = 500, 0.1, 2.0


@pytest.fixture
def iterative(monkeypatch):
    """Small problems take the path of large ones: many tiles, a partial preconditioner, and many steps."""
    monkeypatch.setattr(rbf_fitter, "DIRECT_UP_TO", 0)
    monkeypatch.setattr(rbf_readouts, "CHUNK", 128)
    monkeypatch.setattr(checks, "CHUNK", 128)
    for module in (kernel, node_systems):
        monkeypatch.setattr(module, "TILE", 96)


@pytest.fixture(scope="module")
def samples():
    """Classes that no linear readout can separate, with uneven weights."""
    source = torch.Generator().manual_seed(0)
    features = torch.randn(2 * N, 24, generator=source) * torch.logspace(0.5, -2, 24)
    labels = (features[:, 0] * features[:, 1] > 0).long()
    return features.half().float(), labels, 0.5 + torch.rand(N, generator=source)


def fitted(samples, nodes, **settings):
    features, labels, weights = samples
    fitter = RbfFitter(RidgeFitter([0.1], min_variance=None), nodes, 16, GAMMA, [PENALTY], **settings)
    for rows in torch.arange(N).split(170):
        fitter.gather(features[rows], one_hot(labels[rows], 2), weights[rows])
    return fitter.choose(Validation(features[N:], labels[N:]))[0]


def dense_scores(readout, samples):
    """Of the held-out half, by SciPy in float64, with the readout's own projection and rounding."""
    labels, weights = (part.double().numpy() for part in samples[1:])
    points = F.normalize((samples[0] - readout.centre) @ readout.projection.T)
    rounded = (points[:N] / readout.node_step).round().clamp(-63, 63).double().numpy() * float(
        readout.node_step
    )
    nodes, targets = rounded[: len(readout.nodes)], np.eye(2)[labels[:N].astype(int)]
    mean = weights @ targets / weights.sum()

    def responses(inputs):
        return np.exp(GAMMA * (inputs @ nodes.T - 1)) - np.exp(-GAMMA)

    hidden = responses(rounded)
    normal = hidden.T * weights @ hidden + PENALTY * responses(nodes)
    solution = scipy.linalg.lstsq(normal, hidden.T * weights @ (targets - mean))[0]
    return responses(points[N:].double().numpy()) @ solution + mean


def test_the_direct_solve_is_scipys_and_separates_what_is_not_linear(samples):
    readout, (features, labels, _) = fitted(samples, N), samples
    np.testing.assert_allclose(readout(features[N:]), dense_scores(readout, samples), atol=3e-3)
    assert (
        readout.validation_accuracy
        > 0.75
        > 0.6
        > (readout.linear(features[N:]).argmax(1) == labels[N:]).float().mean()
    )


@pytest.mark.parametrize("nodes", [N, 200])
@pytest.mark.parametrize("number_format", ["float32", "int8"])
def test_conjugate_gradients_reach_scipys_solution(samples, iterative, nodes, number_format):
    if number_format == "int8" and not layerwise.compute.int8.works():
        pytest.skip("this CPU has no int8 products")
    readout = fitted(samples, nodes, tolerance=1e-4, number_format=number_format)
    assert len(readout.nodes) == nodes
    np.testing.assert_allclose(readout(samples[0][N:]), dense_scores(readout, samples), atol=0.02)


def test_the_solve_stops_on_its_residual_and_never_on_a_count(samples, iterative, monkeypatch):
    def steps(tolerance):
        reports = []
        fitted(samples, N, tolerance=tolerance, progress=lambda *report: reports.append(report))
        assert reports[-1] == ("nodes", 100, 100)
        return len(reports)

    assert steps(0.3) < steps(0.01) < steps(1e-4)
    monkeypatch.setattr(conjugate_gradients, "MAX_STEPS", 2)
    with pytest.raises(Diverged, match="did not settle"):
        fitted(samples, N, tolerance=1e-4)


@pytest.mark.parametrize("nodes", [N, 200])
def test_the_room_for_tiles_and_samples_changes_no_result(samples, iterative, nodes):
    roomy, tight = (fitted(samples, nodes, room=room) for room in (2**30, 0))
    assert torch.equal(roomy.node_weight, tight.node_weight)


@pytest.mark.parametrize("nodes", [None, 300])
@pytest.mark.parametrize("stage, calls", [("readouts", 20), ("nodes", 4)])
def test_a_stopped_fit_resumes_to_the_same_model(garments, tiny, iterative, nodes, stage, calls):
    plan = tiny.but(nodes=nodes, cut_directions=16, solver_tolerance=0.01)

    def fit(folder, stop_at=None):
        seen = []

        def progress(name, *_):
            seen.append(name)
            if seen.count(stage) == stop_at:
                raise KeyboardInterrupt

        return layerwise.fit(garments, plan=plan, checkpoints=folder, progress=progress), seen.count(stage)

    whole, all_calls = fit("undisturbed")
    with pytest.raises(KeyboardInterrupt):
        fit("stopped", calls)
    resumed, later_calls = fit("stopped")
    assert later_calls < all_calls
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_memory_sets_the_nodes_and_too_many_are_refused_before_training(tiny):
    images = torch.zeros(1, 1, 8, 8, dtype=torch.uint8).expand(200_000, -1, -1, -1)
    split = layerwise.Split(images, torch.arange(len(images)) % 2)
    small = layerwise.load_data(np.random.default_rng(0).random((40, 8, 8)), np.arange(40) % 2)
    data = layerwise.Dataset(**vars(small) | {"train": split})
    little, more = (checks.node_budget(tiny, data, Resources(memory=size * 2**30))[0] for size in (1, 2))
    assert 1024 < little < more < len(images)
    with pytest.raises(UserError, match=r"100,000 nodes.*--nodes"):
        checks.check_plan(tiny.but(nodes=100_000), data, Resources(memory=2**30))


def test_the_solvers_memory_does_not_grow_with_the_images():
    assert node_systems.solver_bytes(5000, 10**4, 768, 10) == node_systems.solver_bytes(5000, 10**7, 768, 10)
    on_each = [node_systems.solver_bytes(n, n, 768, 10) for n in (50_000, 100_000)]
    assert on_each[1] < 2 * on_each[0]


def test_the_readout_keeps_its_released_attributes(network, garments):
    readout, features = network.readout, torch.cat(network.features(garments.test.images[:]), 1)
    assert isinstance(readout, layerwise.Readout) and len(readout.nodes) == len(garments.train)
    linear = (features - readout.centre) @ readout.weight + readout.intercept
    assert (linear.argmax(1) == garments.test.labels).float().mean() > 0.7
    assert float(readout.penalty) in network.plan.penalties


@pytest.mark.parametrize("widths", [(6,), (6, 8)])
def test_the_last_cut_is_linear_alone_and_has_the_nodes_when_fused(garments, tiny, widths):
    network, images = layerwise.fit(garments, plan=tiny, widths=widths), garments.test.images[:]
    last, scores = network.cut_names[-1], network.scores(images)
    for fused, name in ((False, last), (True, "fused")):
        network.truncate(last, fused).save(name)
        torch.testing.assert_close(layerwise.load(name)(images), scores[name], atol=1e-3, rtol=0)
    assert not torch.allclose(scores[last], scores["fused"], atol=0.1)


def test_repeated_images_with_opposite_labels_are_no_trouble(stripes, iterative):
    images, labels = stripes(300)
    images[200:], labels[200:] = images[:100], np.where(np.arange(100) < 10, 2 - labels[:100], labels[:100])
    network, (fresh, truth) = layerwise.fit((images, labels), widths=(4,)), stripes(60, seed=1)
    assert (network(torch.tensor(fresh[:, None])).argmax(1).numpy() == truth).mean() > 0.9


@pytest.mark.parametrize("wrong, penalty", [(0, 0.05), (0.6, 5.0)])
def test_the_pilot_raises_the_penalty_only_for_noisy_labels(samples, iterative, wrong, penalty):
    features, source = samples[0][:, :4], torch.Generator().manual_seed(1)
    drawn = torch.rand(2 * N, generator=source) < wrong
    labels = torch.where(drawn, torch.randint(2, (2 * N,), generator=source), samples[1])
    fitter = RbfFitter(RidgeFitter([0.1]), N, 16, GAMMA, [0.05, 5.0]).gather(
        features[:N], one_hot(labels[:N], 2)
    )
    assert fitter.choose(Validation(features[N:], labels[N:]))[0].node_penalty == penalty


def test_few_images_get_no_penalty_that_leaves_only_the_class_shares(garments):
    tried = [max(rbf_fitter.node_penalties(n)) for n in (4, 249, 250, 2499, 2500)]
    assert tried == [0.5, 0.5, 5, 5, 50]
    # Labels at random, for which validation would take the largest penalty.
    labels = torch.randint(3, (120,), generator=torch.Generator().manual_seed(0))
    for seed in range(3):
        network = layerwise.fit((garments.train.images[:120], labels), widths=(4,), seed=seed)
        assert network.readout.node_penalty <= 0.5


def test_presets_widen_for_many_classes_unless_told_otherwise():
    def first_width(k, **settings):
        return layerwise.Plan(**settings).for_classes(k).chosen.widths[0]

    assert first_width(100) > first_width(10) == first_width(100, widening=1)
    assert first_width(100, widths=(5, 5)) == 5
    assert first_width(100, readout="linear") == first_width(10, readout="linear")
