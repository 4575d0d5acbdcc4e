import bisect
import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from smallsample.unseen.simulation import build_true_probabilities, draw_counts
from smallsample.utils import random
from smallsample.utils.random import create_generator, draw_dirichlet, draw_multinomial

PROBABILITIES = np.array([0.0, 0.5, 0.3, 0.0, 0.15, 0.05, 0.0])


def compute_uniforms(*entropy, count):
    raw = np.random.PCG64(list(entropy)).random_raw(count).tolist()
    return [(value // 4096 + 0.5) / 2**52 for value in raw]


def test_draws_are_quantiles_of_bit_stream():
    edges = list(itertools.accumulate(PROBABILITIES))
    types = [bisect.bisect(edges, u) for u in compute_uniforms(3, *b"(40, 'a')", count=40)]
    assert draw_counts(PROBABILITIES, 40, 3, "a").tolist() == [
        types.count(index) for index in range(7)
    ]

    (u,) = compute_uniforms(3, *b"(1000000, 'a')", count=1)
    first, _ = draw_counts(np.array([0.25, 0.75]), 10**6, 3, "a")
    assert stats.binom.cdf(first - 1, 10**6, 0.25) < u <= stats.binom.cdf(first, 10**6, 0.25)

    u = np.array(compute_uniforms(3, *b"('dirichlet', 4, 0.5)", count=8))
    gammas = stats.gamma.ppf(u[:4], 1.5) * u[4:] ** 2
    assert build_true_probabilities("dirichlet", 4, 0.5, 3) == pytest.approx(gammas / gammas.sum())


@pytest.mark.parametrize("tokens", [500, 10**6, 10**12])
def test_counts_are_multinomial(tokens):
    rng, is_possible = create_generator(1), PROBABILITIES > 0
    counts = np.array([draw_multinomial(rng, tokens, PROBABILITIES) for _ in range(200)])
    assert (counts.sum(axis=1) == tokens).all()
    assert not counts[:, ~is_possible].any()
    fit = stats.chisquare(counts[:, is_possible], tokens * PROBABILITIES[is_possible], axis=1)
    assert stats.kstest(fit.pvalue, "uniform").pvalue > 0.001


@pytest.mark.parametrize("shape", [0.1, 1, 1000])
def test_dirichlet_marginal_is_beta(shape):
    rng = create_generator(2)
    components = [draw_dirichlet(rng, 5, shape)[0] for _ in range(1000)]
    assert stats.kstest(components, stats.beta(shape, 4 * shape).cdf).pvalue > 0.001


@pytest.mark.parametrize("shape", [1e-6, 0.001, 0.02])
def test_multinomial_preserves_total_with_tiny_probabilities(shape):
    probabilities = build_true_probabilities("dirichlet", 300, shape, 0)
    counts = draw_counts(probabilities, 10**12, 0)
    assert counts.min() >= 0
    assert counts / 10**12 == pytest.approx(probabilities, abs=1e-5)
    assert counts.sum() == 10**12


@pytest.mark.parametrize("trials", [0, 1, 7, 42, 100, 1000, 10**6])
@pytest.mark.parametrize("probability", [0, 2.1e-5, 0.03, 0.3, 0.5, 0.75, 0.999, 1])
def test_binomial_counts_are_exact_quantiles(trials, probability):
    counts = random.draw_binomial(create_generator(1), np.full(10_000, trials), probability)
    levels = random.draw_uniform(create_generator(1), counts.size)
    assert (stats.binom.cdf(counts - 1, trials, probability) < levels).all()
    assert (levels <= stats.binom.cdf(counts, trials, probability)).all()


@pytest.mark.parametrize("trials", [10**9, 10**13, 10**18])
def test_binomial_counts_of_many_trials_are_normal(trials):
    counts = random.draw_binomial(create_generator(1), np.full((50_000, 2), trials), 0.75)
    assert counts.shape == (50_000, 2)
    z_scores = (counts.ravel() - 0.75 * trials) / np.sqrt(trials * 0.75 * 0.25)
    assert stats.kstest(z_scores, "norm").pvalue > 0.001


SIZE = 20_000
SAMPLERS = {
    "uniform": (lambda rng: random.draw_uniform(rng, SIZE), stats.uniform()),
    "normal": (lambda rng: random.draw_normal(rng, SIZE), stats.norm()),
    "beta": (
        lambda rng: random.draw_beta(rng, np.full(SIZE, 0.5), np.full(SIZE, 7.0)),
        stats.beta(0.5, 7),
    ),
    **{
        f"gamma {shape}": (
            lambda rng, shape=shape: random.draw_gamma(rng, np.array([shape]), SIZE)[:, 0],
            stats.gamma(shape),
        )
        for shape in (0.5, 1.0, 3.5)
    },
    "integers": (lambda rng: random.draw_integers(rng, 1, 20, SIZE), stats.randint(1, 20)),
    "geometric": (lambda rng: random.draw_geometric(rng, 0.02, SIZE), stats.geom(0.02)),
    "categorical": (
        lambda rng: random.draw_categorical(rng, 3 * PROBABILITIES, SIZE),
        stats.rv_discrete(values=(range(7), PROBABILITIES)),
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_return_quantiles_of_their_distribution(name):
    draw_sample, distribution = SAMPLERS[name]
    levels = random.draw_uniform(create_generator(4), SIZE)
    assert stats.kstest(levels, "uniform").pvalue > 0.001
    np.testing.assert_allclose(
        draw_sample(create_generator(4)), distribution.ppf(levels), rtol=1e-9
    )


def test_permutations_are_equally_likely():
    rng = create_generator(5)
    counts = Counter(tuple(random.draw_permutation(rng, 4)) for _ in range(4800))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_seeded_draws_match_pinned_values():
    rng = create_generator(0, "pinned")
    assert random.draw_binomial(rng, [5, 60, 10**4, 10**9, 10**15], 0.75).tolist() == [
        5,
        47,
        7480,
        749998457,
        749999996778124,
    ]
    assert random.draw_binomial(rng, 1000, [0.001, 0.3]).tolist() == [0, 299]
    assert random.draw_integers(rng, 1, 100, 4).tolist() == [93, 73, 33, 75]
    assert random.draw_geometric(rng, 0.01, 4).tolist() == [17, 76, 407, 29]
    assert random.draw_categorical(rng, [1, 2, 3], 6).tolist() == [2, 1, 0, 1, 2, 1]
    assert random.draw_permutation(rng, 6).tolist() == [3, 5, 2, 0, 4, 1]
    assert random.draw_normal(rng, 2) == pytest.approx([-1.033837265, -0.764125247])
    assert random.draw_beta(rng, np.full(2, 6.0), np.full(2, 24.0)) == pytest.approx(
        [0.360480032, 0.211832048]
    )
    assert random.draw_gamma(rng, np.array([0.5, 1, 2]), 1)[0] == pytest.approx(
        [0.374988192, 1.799062098, 2.91733881]
    )
