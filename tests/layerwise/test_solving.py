import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from torch.utils._python_dispatch import TorchDispatchMode

from layerwise import Moments, UserError, least_squares, solve
from layerwise.solving.moments import Rows
from layerwise.solving.ridge import leave_one_out, solve_leading


def problem(n, d, k=3, seed=0, dtype=torch.float64):
    source = torch.Generator().manual_seed(seed)
    features = torch.randn(n, d, generator=source, dtype=dtype)
    truth = torch.randn(d, k, generator=source, dtype=dtype)
    return features, features @ truth + torch.randn(n, k, generator=source, dtype=dtype)


def fitted(features, targets, penalty=0.01, weights=None):
    return solve(Moments().update(features, targets, weights), [penalty])[0]


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers(1, 30), st.booleans())
def test_merged_moments_equal_one_pass(sizes, d, summed_first):
    shards = [(x + 5 * i, t - i) for i, n in enumerate(sizes) for x, t in [problem(n, d, seed=i)]]
    merged = Moments()
    for shard in shards:
        part = Moments().update(*shard)
        if summed_first:
            part.sums()
        merged.merge(part)
    features, targets = map(torch.cat, zip(*shards, strict=True))
    whole = np.cov(torch.cat([features, targets], 1).T.numpy(), bias=True)
    assert merged.samples == sum(sizes)
    np.testing.assert_allclose(merged.mean, features.mean(0), atol=1e-10)
    np.testing.assert_allclose(merged.covariance(), whole[:d, :d], atol=1e-10)
    np.testing.assert_allclose(merged.sums().cross / sum(sizes), whole[:d, d:], atol=1e-10)


@given(st.integers(5, 80), st.integers(1, 80), st.sampled_from([1e-4, 0.1, 10]), st.booleans())
def test_ridge_matches_scikit_learn(n, d, penalty, weighted):
    features, targets = problem(n, d, seed=n)
    weights = torch.linspace(0.5, 1.5, n, dtype=torch.float64) if weighted else torch.ones(n)
    standard = StandardScaler().fit_transform(features.numpy(), sample_weight=weights.numpy())
    theirs = Ridge(n * penalty).fit(standard, targets.numpy(), weights.numpy()).predict(standard)
    np.testing.assert_allclose(fitted(features, targets, penalty, weights)(features), theirs, atol=1e-6)


def test_wide_float32_moments_match_float64_ones():
    features, targets = problem(5000, 1100, dtype=torch.float32)
    exact = np.cov(features.double().T.numpy(), bias=True)
    np.testing.assert_allclose(Moments().update(features, targets).covariance(), exact, atol=1e-5)


@pytest.mark.parametrize("n", [10, 60])
def test_duplicate_and_constant_features_give_the_minimum_norm_solution(n):
    features, targets = problem(n, 12)
    features = torch.cat([features, features[:, :4], torch.full((n, 2), 0.1)], 1)
    theirs = scipy.linalg.lstsq(features.numpy(), targets.numpy(), cond=1e-12)[0]
    np.testing.assert_allclose(least_squares(features, targets).weight, theirs, atol=1e-8)
    for penalty in (1e-14, 1e-3):
        readout = fitted(features.float(), targets.float(), penalty)
        assert readout.weight.isfinite().all() and (readout.weight[-2:] == 0).all()


@pytest.mark.parametrize("offset, scales", [(1e4, 1), (0, torch.logspace(-4, 4, 20))])
def test_offsets_and_scales_change_no_prediction(offset, scales):
    features, targets = problem(5000, 20, dtype=torch.float32)
    moved = features * scales + offset
    torch.testing.assert_close(
        fitted(moved, targets)(moved), fitted(features, targets)(features), atol=0.02, rtol=0
    )


@pytest.mark.parametrize("size", [1, 7, 300])
def test_any_batch_size_gives_the_same_readout(size):
    features, targets = problem(300, 9)
    moments = Moments()
    for batch in zip(features.split(size), targets.split(size), strict=True):
        moments.update(*batch)
    torch.testing.assert_close(solve(moments, [0.01])[0].weight, fitted(features, targets).weight)


@pytest.mark.parametrize("n, d", [(60_000, 500), (50, 20_000)])
def test_no_array_is_as_large_as_the_longer_side_squared(n, d):
    features, targets = problem(n, d, dtype=torch.float32)
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        fitted(features, targets)
    assert 0 < max(sizes) <= n * d


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_nan_and_infinity_name_the_cut_and_the_sample(poison):
    features, targets = problem(20, 3)
    moments = Moments("block2").update(features, targets)
    features[5, 1] = poison
    with pytest.raises(UserError, match="block2, at sample 25"):
        moments.update(features, targets)


@pytest.mark.parametrize("n", [8, 90])
def test_selected_moments_equal_moments_of_those_features(n):
    features, targets = problem(n, 12)
    columns = torch.tensor([7, 2, 9])
    (readout,) = solve(Moments().update(features, targets).select(columns), [0.01])
    torch.testing.assert_close(readout.weight, fitted(features[:, columns], targets).weight)


@pytest.mark.parametrize("n", [900, 3000])
def test_one_float32_factor_solves_each_leading_set_of_features(n):
    features, targets = problem(n, 1200, dtype=torch.float32)
    features += features[:, :1].clone()
    solved = solve_leading(Moments().update(features, targets), [0.01], [100, 700, 1200])
    for (readout,), d in zip(solved, (100, 700, 1200), strict=True):
        standard = StandardScaler().fit_transform(features[:, :d].double().numpy())
        theirs = Ridge(n * 0.01).fit(standard, targets.double().numpy()).predict(standard)
        np.testing.assert_allclose(readout(features[:, :d]), theirs, atol=3e-3 * theirs.std())


def test_leave_one_out_equals_refitting_without_each_sample():
    features, targets = problem(25, 6)
    x, t = StandardScaler().fit_transform(features.numpy()), targets.numpy()
    misses = [
        Ridge(25 * 0.2).fit(np.delete(x, i, 0), np.delete(t, i, 0)).predict(x[[i]]) - t[i] for i in range(25)
    ]
    errors = leave_one_out(Rows(features, targets, torch.ones(25, dtype=torch.float64)), [0.2])
    assert float(errors[0]) == pytest.approx(np.square(misses).sum() / 25)


def test_moments_that_expect_enough_samples_hold_no_rows_and_sum_the_same(monkeypatch):
    monkeypatch.setattr("layerwise.solving.moments.CHUNK", 8)
    features = torch.randn(20, 30, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    waiting, summing = Moments().update(features), Moments(expected=30).update(features)
    assert waiting.rows() is not None
    assert summing.rows() is None
    torch.testing.assert_close(summing.covariance(), features.T.cov(correction=0))


@pytest.mark.parametrize("weight", [-1.0, float("nan"), float("inf")])
def test_moments_refuse_a_weight_that_is_negative_or_not_finite(weight):
    with pytest.raises(UserError, match="sample 1 has the weight"):
        Moments().update(torch.ones(3, 2), None, torch.tensor([1, weight, 1]))


@pytest.mark.parametrize("n", [2, 5000])
@pytest.mark.parametrize("d, k", [(4, 3), (1, 1)])
def test_moments_of_other_sizes_are_neither_merged_nor_added(n, d, k):
    moments, other = (
        Moments().update(torch.ones(n, 4), torch.ones(n, 1)),
        (torch.ones(n, d), torch.ones(n, k)),
    )
    for attempt in (lambda: moments.merge(Moments().update(*other)), lambda: moments.update(*other)):
        with pytest.raises(UserError, match="4 features and 1 targets"):
            attempt()
    assert moments.samples == n
