from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, recall_score, top_k_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import layerwise
import probes
from layerwise import Split

PEERS = {
    "ridge": lambda penalty, n: make_pipeline(StandardScaler(), RidgeClassifier(n * penalty)),
    "logistic": lambda penalty, n: make_pipeline(
        StandardScaler(), LogisticRegression(alpha=n * penalty, max_iter=2000)
    ),
    "knn": lambda count, n: KNeighborsClassifier(
        int(count), metric="cosine", weights=lambda d: np.exp(-d / 0.07)
    ),
}


@pytest.mark.parametrize("classifier", PEERS)
def test_each_classifier_predicts_as_scikit_learn_does(network, garments, classifier):
    result = probes.probe(
        network, garments, classifier=classifier, keep_features=True, control=False, features=100
    )
    for cut in result.cuts:
        train, test = (result.features[split][cut.name].double().numpy() for split in ("train", "test"))
        peer = PEERS[classifier](float(cut.readout.penalty), len(train)).fit(
            train, garments.train.labels.numpy()
        )
        assert (peer.predict(test) == cut.test.predictions.numpy()).mean() > 0.98


def test_the_other_accuracies_match_scikit_learns(network, garments):
    result = probes.probe(network, garments)
    score, labels = result["block2"].test, garments.test.labels
    assert score.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, score.predictions))
    assert score.class_accuracies == pytest.approx(recall_score(labels, score.predictions, average=None))
    scores = result.truncate("block2")(garments.test.images)
    assert score.top5_accuracy == pytest.approx(top_k_accuracy_score(labels, scores, k=5))


def test_the_input_leads_and_costs_match_the_networks_own_count(network, garments):
    result = probes.probe(network, garments)
    assert [cut.name for cut in result.cuts] == ["input", "block1", "block2", "block3"]
    assert [(network.views * cut.flops, cut.parameters) for cut in result.cuts] == [
        (0, 0),
        *network.costs().values(),
    ]
    for cut in result.cuts:
        assert cut.test_interval[0] < cut.test_accuracy < cut.test_interval[1]
        assert cut.control_accuracy < 0.25 < 0.6 < cut.test_accuracy


def test_random_labels_probe_at_chance(network):
    pool = layerwise.load_data("sample").pool
    labels = torch.randint(10, (2500,), generator=torch.Generator().manual_seed(0))
    data = layerwise.load_data(((pool.images[:500], labels[:500]), (pool.images[500:2500], labels[500:])))
    for cut in probes.probe(network, data).cuts:
        assert cut.test_accuracy == pytest.approx(0.1, abs=0.025)


def test_test_labels_change_no_probe(network, garments):
    relabelled = replace(garments, test=Split(garments.test.images, garments.test.labels.roll(1)))
    first, second = (probes.probe(network, data) for data in (garments, relabelled))
    assert first.recommended.name == second.recommended.name
    for a, b in zip(first.cuts, second.cuts, strict=True):
        assert torch.equal(a.readout.weight, b.readout.weight) and a.readout.penalty == b.readout.penalty


def test_all_cuts_share_one_pass_over_the_images(network, garments):
    subject, seen = probes.Subject.of(network, garments.train.images), []
    with network.block1.register_forward_hook(lambda module, inputs, output: seen.append(len(output))):
        probes.probe(subject, garments)
    assert sum(seen) == len(garments.train) + len(garments.validation) + len(garments.test)


def test_a_budget_gives_every_cut_as_many_features(network, garments):
    assert {cut.features for cut in probes.probe(network, garments, features=50).cuts} == {50}


def test_lenet5_is_probed_from_c1_to_f6(garments):
    names = [cut.name for cut in probes.probe(layerwise.LeNet5(), garments).cuts]
    assert names == ["input", "C1", "S2", "C3", "S4", "C5", "F6"]


@pytest.mark.parametrize("classifier", PEERS)
def test_draws_probed_together_equal_each_probed_alone(network, garments, classifier):
    draws = [garments.resplit(seed, 200, 100) for seed in range(3)]
    plan = probes.ProbePlan(classifier=classifier, features=60)
    together = probes.probe_draws(probes.Subject.of(network, garments.train.images), draws, plan=plan)
    for data, result in zip(draws, together, strict=True):
        for cut, alone in zip(result.cuts, probes.probe(network, data, plan=plan).cuts, strict=True):
            assert torch.equal(cut.test.predictions, alone.test.predictions)
            assert (cut.validation_accuracy, cut.control_accuracy) == (
                alone.validation_accuracy,
                alone.control_accuracy,
            )
    assert not torch.equal(*(result.cuts[1].test.predictions for result in together[:2]))


def test_draws_with_other_test_images_are_refused(network, garments):
    subject = probes.Subject.of(network, garments.train.images)
    with pytest.raises(layerwise.UserError, match="different test images"):
        probes.probe_draws(subject, [garments, garments.with_test_size(50)])


def test_the_recommended_cut_follows_the_mean_over_draws(network, garments):
    result = probes.probe(network, garments, features=20)

    def planted(*accuracies):
        pairs = zip(result.cuts, (1, *accuracies), strict=True)
        return replace(result, cuts=[replace(cut, validation_accuracy=value) for cut, value in pairs])

    first, second = planted(0.9, 0.8, 0.7), planted(0.6, 0.89, 1.0)
    assert (first.recommended.name, second.recommended.name) == ("block1", "block3")
    assert probes.recommended_cut([first, second]) == "block2"


def test_bfloat16_rounds_the_features_and_leaves_the_answers_and_the_model(network, garments):
    exact, rounded = (
        probes.probe(network, garments, bfloat16=flag, penalties=(0.1,)) for flag in (False, True)
    )
    a, b = (result.features["validation"]["block2"] for result in (exact, rounded))
    assert b.dtype == torch.float32 and 0 < (a - b).norm() < 0.03 * a.norm()
    scores = rounded.truncate("block2")(garments.test.images)
    assert (scores.argmax(1) == exact["block2"].test.predictions).float().mean() > 0.95
