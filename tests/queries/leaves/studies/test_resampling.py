import itertools

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from trainledger.queries.leaves.studies.inference import resampling


def t_statistic(values, axis=-1):
    return values.mean(axis) / stats.sem(values, axis)


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("seeds", [5, 9, 12])
def test_a_single_contrast_agrees_with_scipys_exact_test(seeds, coarse):
    differences = np.random.default_rng(seeds).normal(0.5, size=seeds)
    differences = np.round(differences * 2) / 30 if coarse else differences
    exact = stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=np.inf)
    inference = resampling.max_t(differences[None], 0.05)
    assert inference.p[0] == inference.p_adjusted[0] == pytest.approx(exact.pvalue)


def test_max_t_agrees_with_flipping_the_signs_one_pattern_at_a_time():
    differences = np.random.default_rng(0).normal(np.linspace(0, 3, 300)[:, None], size=(300, 8))
    patterns = np.array(list(itertools.product([1, -1], repeat=8)))
    raw, centred = (
        np.array([np.abs(t_statistic(values * signs)).max() for signs in patterns])
        for values in (differences, differences - differences.mean(1, keepdims=True))
    )
    inference = resampling.max_t(differences, 0.05)
    np.testing.assert_allclose(
        inference.p_adjusted, [(raw >= abs(t)).mean() for t in t_statistic(differences)]
    )
    expected = max(np.quantile(each, 0.95, method="inverted_cdf") for each in (raw, centred))
    assert inference.critical[0] == pytest.approx(expected)


def test_many_seeds_use_keyed_draws_that_include_the_identity():
    differences = np.stack([np.random.default_rng(1).normal(mean, size=40) for mean in (0.3, 9)])
    first, again = (resampling.max_t(differences, 0.05) for _ in range(2))
    assert first.p.tolist() == again.p.tolist()
    assert first.p[0] == pytest.approx(stats.ttest_1samp(differences[0], 0).pvalue, abs=0.01)
    assert first.p[1] == 1 / resampling.DRAWS


def test_coarse_scores_can_make_the_critical_value_infinite():
    assert np.isinf(resampling.max_t(np.array([[1.0, -1, 1, 1]]) / 30, 0.05).critical[0])


def test_holm_agrees_with_statsmodels():
    differences = np.random.default_rng(2).normal(np.linspace(0, 1.5, 12)[:, None], size=(12, 10))
    tests = stats.ttest_1samp(differences, 0, axis=1)
    inference = resampling.holm(tests.statistic, np.full(12, 10), 0.05)
    np.testing.assert_allclose(inference.p_adjusted, multipletests(tests.pvalue, method="holm")[1])
    reach = inference.critical * stats.sem(differences, 1)
    np.testing.assert_allclose(differences.mean(1) + reach, tests.confidence_interval(1 - 0.05 / 12).high)
