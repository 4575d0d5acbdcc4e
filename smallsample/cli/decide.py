"""`smallsample decide`: choose the action with the lowest expected cost."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
lazy import numpy as np
lazy import pandas as pd

from smallsample.cli.options import FileOptions, OutputFormat, OutputPath
from smallsample.cli.parsing import OptionGroup, expand_option_groups
from smallsample.errors import InputError, error_context, format_list
lazy from smallsample.bayes.decisions import DECLINE, Belief, Decision, decide, most_probable
lazy from smallsample.cli.output import Result, ResultWriter, print_notes
lazy from smallsample.estimators import m_estimate
lazy from smallsample.io.options import ReadOptions
lazy from smallsample.io.scores import find_value_columns
lazy from smallsample.io.table import UNNAMED_PREFIX, Table, build_table_from_rows, read_table
lazy from smallsample.io.text import get_source_name
lazy from smallsample.reporting.formatting import (
    format_compact,
    format_distinct,
    format_probability,
    format_table,
)
lazy from smallsample.utils.arrays import Floats
lazy from smallsample.utils.summary_rows import COST_FOOTERS
lazy from smallsample.utils.validation import as_probabilities, check_values

_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True)
class CostOptions(OptionGroup):
    """The cost of each action in each state, from a file or from flags."""

    help_panel = "Costs"

    file: Annotated[
        Path | None,
        Argument(help="Costs: a row per action, with its name first, and a column per state."),
    ] = None
    states: Annotated[
        str | None, Option(metavar="A,B,...", help="Instead of a file: the states.")
    ] = None
    action: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=COST,COST,...",
            help="Instead of a file: an action's cost in each state; repeatable.",
        ),
    ] = None
    decline_cost: Annotated[
        float | None, Option(metavar="COST", help="Allow declining to decide, at this cost.")
    ] = None

    def __post_init__(self) -> None:
        if self.file and (flags := self.list_given_flags("states", "action")):
            raise InputError(
                f"got both the cost file {self.file} and {format_list(flags)}; omit one of them"
            )
        if not self.file and not (self.states and self.action):
            raise InputError("give a file of costs, or --states and an --action for each action")

    def get_input_paths(self) -> list[Path]:
        """Return the cost file, if there is one."""
        return [self.file] if self.file else []


@dataclass(frozen=True, kw_only=True)
class BeliefOptions(OptionGroup):
    """The probability of each state, given directly or estimated from counts."""

    help_panel = "Probabilities"

    probability: Annotated[
        list[str] | None,
        Option(
            "--probability",
            "-p",
            metavar="STATE=P",
            help="A state's probability; repeatable. One state may be left to take the rest.",
        ),
    ] = None
    count: Annotated[
        list[str] | None, Option(metavar="STATE=N", help="How often a state was seen; repeatable.")
    ] = None
    trials: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help="The number of observations; the one state without a --count takes the rest.",
        ),
    ] = None
    prior: Annotated[
        list[str] | None,
        Option(
            metavar="STATE=P", help="With counts: a state's prior probability. Default: uniform."
        ),
    ] = None
    m: Annotated[
        float | None,
        Option(
            "--m",
            metavar="M",
            help="With counts: the weight of the prior. Default: one per state, Laplace's rule.",
        ),
    ] = None
    confidence: Annotated[
        float | None,
        Option(metavar="P", help="Name the most probable state only if its probability exceeds P."),
    ] = None

    def __post_init__(self) -> None:
        if bool(self.probability) == bool(self.count):
            raise InputError("give exactly one of --probability STATE=P and --count STATE=N")
        if self.probability and (flags := self.list_given_flags("trials", "prior", "m")):
            raise InputError(
                f"{format_list(flags)} cannot be used with --probability; use --count instead"
            )


@expand_option_groups
def choose_action(
    cost_options: CostOptions,
    belief_options: BeliefOptions,
    file_options: FileOptions,
    output_format: OutputFormat = None,
    output_path: OutputPath = None,
) -> None:
    """Choose the action with the lowest expected cost, from probabilities or from counts."""
    read_options = file_options.build_read_options()
    writer = ResultWriter(output_format, output_path, cost_options.get_input_paths())
    costs = _read_costs(cost_options, read_options)
    belief, prior = _build_belief(belief_options, costs)
    decision = decide(belief.probabilities, costs.to_numpy(), cost_options.decline_cost)
    writer.write(_build_result(costs, belief, prior, decision, belief_options.confidence))


def _read_costs(options: CostOptions, read_options: ReadOptions) -> pd.DataFrame:
    """Return the costs, with a row per action and a column per state."""
    with error_context(get_source_name(options.file) if options.file else "--action"):
        if options.file:
            table = read_table(options.file, read_options)
        else:
            table = _parse_cost_flags(options.states or "", options.action or [])
        costs = _extract_cost_matrix(table)
    print_notes(table.notes)
    return costs


def _parse_cost_flags(states: str, actions: list[str]) -> Table:
    """Build a table from the values of `--states` and `--action`."""
    state_names = [name.strip() for name in states.split(",")]
    rows = []
    for action in actions:
        name, _, cost_list = action.rpartition("=")
        costs = cost_list.split(",")
        if not name or len(costs) != len(state_names):
            raise InputError(
                f"expected NAME=COST,... with a cost for each of {format_list(state_names)}; "
                f"got {action!r}"
            )
        rows.append([name, *costs])
    table = build_table_from_rows(["(action)", *state_names], rows, ".")
    table.options = replace(table.options, summary_rows="keep")  # each was typed as an action
    return table


def _extract_cost_matrix(table: Table) -> pd.DataFrame:
    """Return the numeric columns of `table`, indexed by action name.

    The names come from a column with a header such as `action`, or else from the first text column.
    """
    value_columns = set(find_value_columns(table))
    text_columns = [name for name in table.columns if name not in value_columns]
    candidates = table.find_columns(["action", "actions", "decision", "choice"]) or text_columns
    action_column = candidates[0] if candidates else None
    numeric_columns = [name for name in table.columns if name not in (action_column, *text_columns)]
    id_columns = table.find_columns(["index", "id", "row", ""])
    index_columns = [
        name for name in numeric_columns if name.startswith(UNNAMED_PREFIX) or name in id_columns
    ]
    states = [name for name in numeric_columns if name not in index_columns]
    if action_column is None or len(states) < 2:
        raise InputError(
            "expected a column of action names and a column of costs for each of at least 2 "
            f"states; the header is: {format_list(table.columns)}"
        )
    if ignored := [name for name in [*index_columns, *text_columns] if name != action_column]:
        table.notes.append(f"not states, since they hold no costs: {format_list(ignored)}")
    table.drop_summary_rows(states, footers=COST_FOOTERS)
    costs = table.parse_valid_rows(lambda: table.parse_numbers(states))
    actions = table.get_text(action_column)
    table.reject_cells(
        (actions.duplicated() | (actions == "")).to_numpy(),
        [action_column],
        "cannot name an action: names must be unique and non-empty",
    )
    return pd.DataFrame(costs, actions, states)


def _build_belief(
    options: BeliefOptions, costs: pd.DataFrame
) -> tuple[Belief, dict[str, Any] | None]:
    """Return the probabilities of the states in `costs` and, for counts, the record of their prior.

    From counts, these are the posterior mean, which is all that expected costs depend on.
    """
    if options.probability:
        probabilities = _parse_state_values(costs, "--probability", options.probability, 1)
        return Belief(as_probabilities(probabilities, "--probability")), None
    counts = _parse_state_values(costs, "--count", options.count or [], options.trials, True)
    prior = (
        _parse_state_values(costs, "--prior", options.prior, 1)
        if options.prior
        else np.full(counts.size, 1 / counts.size)
    )
    m = counts.size if options.m is None else options.m
    check_values(0 < m < math.inf, "--m", m, "must be above 0")
    record = {
        "method": "laplace" if not options.prior and m == counts.size else "m_estimate",
        "mean": dict(zip(costs.columns, prior, strict=True)),
        "m": m,
    }
    return Belief(m_estimate(counts, counts.sum(), prior, m), counts.sum() + m), record


def _describe_prior(prior: dict[str, Any]) -> str:
    """Name the `prior` from `_build_belief`."""
    if prior["method"] == "laplace":
        return (
            f"Prior: uniform, with m = {prior['m']:g}, which is Laplace's rule. "
            "--prior and --m set another."
        )
    return (
        f"Prior: {_format_probabilities(prior['mean'])}, with m = {prior['m']:g} (the m-estimate)."
    )


def _format_probabilities(probabilities: dict[str, float]) -> str:
    return format_list([f"{state} {format_compact(p)}" for state, p in probabilities.items()])


def _parse_state_values(
    costs: pd.DataFrame,
    flag: str,
    assignments: list[str],
    total: float | None,
    require_integers: bool = False,
) -> Floats:
    """Parse the STATE=VALUE `assignments` of `flag` into a value per column of `costs`.

    If `total` is given, the values must sum to it, and one omitted state gets the remainder.
    """
    with error_context(flag):
        states, texts = [], []
        for assignment in assignments:
            name, _, text = assignment.rpartition("=")
            if not name:
                raise InputError(
                    f"expected STATE=VALUE for a state among {format_list(costs.columns)}; "
                    f"got {assignment!r}"
                )
            states.append(Table(costs).resolve_column(name.strip(), "state"))
            texts.append(text)
        table = build_table_from_rows(states, [texts], None)
        values = pd.Series(table.parse_counts(states, require_integers)[0], states)
        return _fill_remainder(values.reindex(costs.columns), total)


def _fill_remainder(values: pd.Series, total: float | None) -> Floats:
    """Replace at most one NaN in `values` so that they sum to `total`."""
    missing_states = list(values.index[values.isna()])
    if len(missing_states) > (0 if total is None else 1):
        hint = ", or --trials for the rest" if total is None and len(missing_states) == 1 else ""
        raise InputError(f"give a value for {format_list(missing_states)}{hint}")
    given_sum = values.sum()
    if total is not None and (
        given_sum > total + _SUM_TOLERANCE
        or (not missing_states and given_sum < total - _SUM_TOLERANCE)
    ):
        raise InputError(f"the values add up to {given_sum:.15g}, not to {total:.15g}")
    filled: Floats = values.fillna(max((total or 0) - given_sum, 0)).to_numpy()
    return filled


def _build_result(
    costs: pd.DataFrame,
    belief: Belief,
    prior: dict[str, Any] | None,
    decision: Decision,
    confidence: float | None,
) -> Result:
    """Report each action's risk, the chosen action, and the thresholds at which it changes."""
    states = list(costs.columns)
    actions = [*costs.index, DECLINE][: len(decision.risks)]
    chosen_action = actions[decision.action]
    state_index = most_probable(belief.probabilities, confidence)
    probabilities = dict(zip(states, belief.probabilities, strict=True))
    thresholds = _serialize_thresholds(decision, belief, actions)
    rows = pd.DataFrame(
        {
            "action": actions,
            "risk": decision.risks,
            "chosen": [action == chosen_action for action in actions],
        }
    )
    table = format_table(rows, risk=".8g")
    probability_list = _format_probabilities(probabilities)
    prior_lines = [_describe_prior(prior)] if prior else []
    verdict = (
        f"Choose {chosen_action}: its expected cost, {decision.risks[decision.action]:.8g}, "
        "is the lowest."
    )
    return Result(
        rows=rows,
        json_fields={
            "probabilities": probabilities,
            "prior": prior,
            "action": chosen_action,
            "most_probable": None if state_index is None else states[state_index],
            "flips": thresholds,
        },
        json_rows_key="risks",
        display=[
            f"Probabilities{' from the counts' if belief.weight else ''}: {probability_list}.",
            *prior_lines,
            table,
            verdict,
            *_describe_thresholds(thresholds, states),
            f"No state's probability exceeds {confidence}."
            if state_index is None
            else f"The most probable state is {states[state_index]}.",
        ],
        title="Expected cost of each action",
        conclusion=[verdict],
        caption=verdict,
        latex_tables=[(table, " ".join([verdict, *prior_lines]))],
    )


def _serialize_thresholds(
    decision: Decision, belief: Belief, actions: list[str]
) -> list[dict[str, Any]]:
    """Return a JSON record for each probability of the first state at which the choice changes."""
    records = []
    for probability, below, above in decision.flips:
        record = {"probability": probability, "below": actions[below], "above": actions[above]}
        if (probability_above := belief.compute_probability_above(probability)) is not None:
            record["chance_above"] = probability_above
        records.append(record)
    return records


def _describe_thresholds(thresholds: list[dict[str, Any]], states: list[str]) -> list[str]:
    if len(states) == 2 and not thresholds:
        return ["The choice is the same at every probability."]
    texts = format_distinct([threshold["probability"] for threshold in thresholds], format_compact)
    lines = []
    for threshold, text in zip(thresholds, texts, strict=True):
        line = (
            f"The choice flips at P({states[0]}) = {text}: below it {threshold['below']}, "
            f"above it {threshold['above']}."
        )
        if "chance_above" in threshold:
            line += (
                " Given the counts, the true probability is above it with chance "
                f"{format_probability(threshold['chance_above'], 1, as_percent=True)}."
            )
        lines.append(line)
    return lines
