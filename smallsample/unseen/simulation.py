"""Samples from known distributions over types, and the error of a smoother on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from smallsample.unseen.estimates import good_turing
from smallsample.utils.arrays import Floats, Ints, normalize
from smallsample.utils.random import (
    create_generator,
    draw_dirichlet,
    draw_multinomial,
    draw_permutation,
)
from smallsample.utils.user_functions import (
    check_deterministic,
    check_sums_to_one,
    convert_user_exceptions,
    validate_probabilities,
)


def build_true_probabilities(family: str, types: int, shape: float, seed: int) -> Floats:
    """Build a distribution over `types` types; `shape` is the Zipf or Dirichlet parameter."""
    if family == "dirichlet":
        return draw_dirichlet(create_generator(seed, family, types, shape), types, shape)
    return normalize(np.arange(1.0, types + 1) ** (-shape if family == "zipf" else 0))


def draw_counts(probabilities: Floats, tokens: int, seed: int, *keys: float | str) -> Ints:
    """Draw the count of each type in `tokens` tokens, from a stream unique to `seed` and `keys`."""
    return draw_multinomial(create_generator(seed, tokens, *keys), tokens, probabilities)


def build_type_order(family: str | None, types: int) -> Ints:
    """Order the types for a custom smoother. Zipf's are shuffled to hide their true ranks."""
    if family == "zipf":
        return draw_permutation(create_generator(0, types), types)
    return np.arange(types)


@dataclass
class CustomSmoother:
    """A user's `function` from integer counts to probabilities, given the types in `order`."""

    function: Callable[..., Any]
    order: Ints
    determinism_checked: bool = False

    def estimate_probabilities(self, counts: Ints) -> Floats:
        """Estimate the probability of each type, in the order of `counts`."""
        reordered_counts = counts[self.order]
        result = self._call_and_validate(reordered_counts)
        if not self.determinism_checked:
            check_deterministic(result, self._call_and_validate(reordered_counts))
            self.determinism_checked = True
        probabilities = np.empty(counts.size)
        probabilities[self.order] = result
        return probabilities

    def _call_and_validate(self, counts: Ints) -> Floats:
        with convert_user_exceptions():
            result = self.function(counts.copy())
        probabilities = validate_probabilities(
            "types", counts.size, result, lambda index: f"a count of {counts[index]}"
        )
        check_sums_to_one(probabilities)
        return normalize(probabilities)


def smooth_known_vocabulary(counts: Ints, method: str, **options: Any) -> Floats:
    """Estimate each type's probability by `good_turing`, given that no other type can exist.

    `good_turing` needs an unseen type. If all were seen, the additive methods use their formula
    for a closed vocabulary, and the others' unseen mass returns to the seen types in proportion.
    """
    if not counts.all():
        return np.asarray(good_turing(counts, method, **options).probabilities)
    if method == "add_k":
        return normalize(counts + options.get("k", 1.0))
    if method == "m_estimate":
        return normalize(counts + options.get("m", 2.0) / counts.size)
    estimate = good_turing(counts, method, **options, vocabulary=counts.size + 1)
    return normalize(np.asarray(estimate.probabilities))


def score_estimates(
    true_probabilities: Floats, estimates: Floats, counts: Ints
) -> dict[str, float]:
    """Compute the absolute error of the unseen mass, and KL(true probabilities || estimates)."""
    is_unseen = counts == 0
    return {
        "mass_error": float(abs(estimates[is_unseen].sum() - true_probabilities[is_unseen].sum())),
        "kl": float(special.rel_entr(true_probabilities, estimates).sum()),
    }
