"""Decision rules that minimize expected cost."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats, normalize
from smallsample.utils.display import format_html_table
from smallsample.utils.labels import (
    AlignedArguments,
    align_arguments,
    align_to_labels,
    as_labelled,
    get_labels,
    split_labels,
)
from smallsample.utils.validation import as_finite, as_probabilities, check_values

DECLINE = "(decline)"
_TIE_TOLERANCE = 1e-12


class Belief(NamedTuple):
    """State probabilities. If they come from counts, `weight` is the posterior's concentration."""

    probabilities: Floats
    weight: float | None = None

    def compute_probability_above(self, probability: float) -> float | None:
        """Compute P(the first of two states has a rate above `probability`), given a `weight`."""
        if not self.weight:
            return None
        alpha, beta = self.weight * self.probabilities
        return float(special.betainc(beta, alpha, 1 - probability))


@dataclass(frozen=True)
class Decision:
    """The action with the lowest expected cost, as returned by `decide`.

    Attributes
    ----------
    action : object
        The label of the chosen action, or its position if the costs have no labels. Of tied
        actions, the first is chosen.
    risks : ndarray or Series
        The expected cost of each action, with that of declining last.
    flips : tuple of (float, object, object)
        For two states, each (probability of the first state, action below it, action above it) at
        which the choice changes. Empty for any other number of states.
    position : int
        The position of `action`, or -1 for declining.

    Examples
    --------
    >>> decide([0.5, 0.5], {"walk": [4, 0], "drive": [1, 1]})
    Decision(action='drive', risks={'walk': 2, 'drive': 1}, flips=[(0.25, 'walk', 'drive')])
    """

    action: Any
    risks: Floats
    flips: tuple[tuple[float, Any, Any], ...]
    position: int

    def _list_risks(self) -> list[tuple[Any, float]]:
        labels = get_labels(self.risks)
        actions = range(len(self.risks)) if labels is None else labels.tolist()
        return list(zip(actions, self.risks.tolist(), strict=True))

    def __repr__(self) -> str:
        """Show the action, the risks and the flips on one line."""
        risks = ", ".join(f"{action!r}: {risk:.8g}" for action, risk in self._list_risks())
        flips = ", ".join(f"({p:.6g}, {below!r}, {above!r})" for p, below, above in self.flips)
        return f"Decision(action={self.action!r}, risks={{{risks}}}, flips=[{flips}])"

    def _repr_html_(self) -> str:
        choice = "Decline" if self.position < 0 else f"Choose {self.action}"
        return format_html_table(f"{choice}. Expected costs:", self._list_risks())


def decide(
    probabilities: ArrayLike, costs: ArrayLike, decline_cost: float | None = None
) -> Decision:
    """Choose the action with the lowest expected cost.

    Parameters
    ----------
    probabilities : array_like of shape (n_states,)
        Probability of each state. They must sum to 1.
    costs : array_like of shape (n_actions, n_states)
        Cost of each action in each state. A frame or a mapping names the actions, and its states
        are aligned with `probabilities` by label.
    decline_cost : float, optional
        Cost of declining to act. This adds the action ``"(decline)"``, or -1 if the actions are
        integers. Its risk is listed last, and it wins a tie.

    Returns
    -------
    Decision
        The action, all expected costs, and the probabilities at which the choice changes.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes, section 2.

    Examples
    --------
    >>> heating = decide([0.1, 0.9], [[3000, 3000], [5000, 2850]])
    >>> heating.action, heating.risks.tolist()
    (0, [3000.0, 3065.0])
    """
    distribution, states = _validate_distribution(probabilities)
    aligned_costs = split_labels(_align_costs(costs, states))
    with aligned_costs.label_errors():
        matrix = as_finite(aligned_costs.values[0], "costs")
    if matrix.ndim != 2 or matrix.shape[1] != distribution.size or not matrix.size:
        raise InputError(
            f"costs need a row per action and {distribution.size} columns, not shape {matrix.shape}"
        )
    actions = _list_actions(aligned_costs, len(matrix), decline_cost is not None)
    # Declining is the first row of `matrix`, so that it wins ties, but the last of `actions`.
    offset = 0
    if decline_cost is not None:
        offset = -1
        decline_row = np.full(distribution.size, as_finite(decline_cost, "decline_cost"))
        matrix = np.vstack([decline_row, matrix])
    risks = matrix @ distribution
    flips = _find_flips(matrix) if distribution.size == 2 else []
    position, names = _find_first_minimum(risks) + offset, list(actions)
    labels = None if aligned_costs.index is None else actions
    return Decision(
        action=names[position],
        risks=AlignedArguments((), labels).attach_labels(np.roll(risks, offset), "risk"),
        flips=tuple((p, names[below + offset], names[above + offset]) for p, below, above in flips),
        position=position,
    )


def most_probable(probabilities: ArrayLike, confidence: float | None = None) -> Any:
    """Select the maximum a posteriori (MAP) state.

    This equals `decide` with a cost of 1 for a wrong choice and ``1 - confidence`` for declining.

    Parameters
    ----------
    probabilities : array_like of shape (n_states,)
        Probability of each state. They must sum to 1.
    confidence : float, optional
        The probability, in [0, 1], that the state must exceed.

    Returns
    -------
    object or None
        The state's label, or its position if it has none. None if its probability does not exceed
        `confidence`.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes, section 2.

    Examples
    --------
    >>> most_probable([0.1, 0.9]), most_probable([0.1, 0.9], confidence=0.99)
    (1, None)
    """
    distribution, states = _validate_distribution(probabilities)
    state = _find_first_minimum(-distribution)
    if confidence is not None:
        check_values(0 <= confidence <= 1, "confidence", confidence, "must be between 0 and 1")
        if distribution[state] <= confidence + _TIE_TOLERANCE:
            return None
    return state if states.index is None else states.index.tolist()[state]


def _validate_distribution(probabilities: ArrayLike) -> tuple[Floats, AlignedArguments]:
    """Return the normalized `probabilities` and the labels of the states."""
    states = align_arguments(probabilities=probabilities)
    with states.label_errors():
        values = as_probabilities(states.values[0], "probabilities")
    if values.ndim != 1:
        raise InputError(f"probabilities has shape {values.shape}; give one probability per state")
    if abs(values.sum() - 1) > 1e-6:
        raise InputError(
            f"probabilities sum to {values.sum():.6g}; give one probability per state, summing to 1"
        )
    return normalize(values), states


def _find_first_minimum(values: Floats) -> int:
    """Find the index of the first element that equals the minimum up to rounding error."""
    return int(np.argmax(values <= values.min() + _TIE_TOLERANCE * abs(values.min())))


def _align_costs(costs: ArrayLike, states: AlignedArguments) -> Any:
    """Reorder the columns of `costs` to match `states`."""
    table = as_labelled(costs)
    if getattr(table, "ndim", None) != 2:
        return table
    return align_to_labels(table, states.index, "the columns of costs", "probabilities", axis=1)


def _list_actions(costs: AlignedArguments, action_count: int, can_decline: bool) -> Any:
    """List the labels or positions of the actions, with declining last."""
    if costs.index is None:
        return [*range(action_count), -1][: action_count + can_decline]
    actions = costs.index
    if can_decline:
        actions = actions.to_flat_index()
        actions = actions.insert(action_count, -1 if actions.dtype.kind == "i" else DECLINE)
    if actions.has_duplicates:
        duplicate = actions[actions.duplicated()].tolist()[0]
        raise InputError(f"two actions are called {duplicate!r} in costs; rename one")
    return actions


def _find_flips(costs: Floats) -> list[tuple[float, int, int]]:
    """Find the vertices of the lower envelope of the risks, for `costs` of shape (actions, 2).

    Each risk is linear in the probability of the first state. A vertex is returned as
    (probability, action before, action after).
    """
    intercepts, slopes = costs[:, 1], costs[:, 0] - costs[:, 1]
    flips: list[tuple[float, int, int]] = []
    current = int(np.lexsort([slopes, intercepts])[0])
    while (candidates := np.flatnonzero(slopes < slopes[current])).size:
        gaps = intercepts[candidates] - intercepts[current]
        crossings = gaps / (slopes[current] - slopes[candidates])
        nearest = np.lexsort([slopes[candidates], crossings])[0]
        if crossings[nearest] >= 1:
            break
        successor = int(candidates[nearest])
        flips.append((float(crossings[nearest]), current, successor))
        current = successor
    return flips
