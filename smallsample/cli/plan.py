"""`smallsample plan`: the number of trials that an experiment needs."""

from dataclasses import fields
from typing import Annotated

from typer import Option
lazy import pandas as pd

from smallsample.cli.options import OutputFormat, OutputPath, PlotPath, declare_choice
lazy from smallsample.cli.output import Result, ResultWriter, validate_chart_paths
lazy from smallsample.plotting.charts import LineChart, Panel, Series
lazy from smallsample.rates.planning import SampleSizePlan, plan_sample_size
lazy from smallsample.reporting.formatting import format_level, format_probability


def _declare_probability(help_text: str) -> object:
    return Option(metavar="P", help=help_text)


def plan_trials(
    rate: Annotated[
        float, _declare_probability("The rate that you expect; with --lift, the control's.")
    ],
    width: Annotated[
        float | None,
        Option(metavar="W", help="Goal: an interval of this expected width, from end to end."),
    ] = None,
    below: Annotated[
        float | None, _declare_probability("Goal: show that the rate is below this bound.")
    ] = None,
    above: Annotated[
        float | None, _declare_probability("Goal: show that the rate is above this bound.")
    ] = None,
    lift: Annotated[
        float | None,
        Option(metavar="R", help="Goal: detect this relative change; 0.2 is 20% more."),
    ] = None,
    power: Annotated[
        float | None,
        _declare_probability("The probability of showing the bound or the lift. Default: 0.8."),
    ] = None,
    level: Annotated[float, _declare_probability("The confidence level.")] = 0.95,
    interval: Annotated[
        str | None,
        declare_choice(
            "NAME",
            "With --width: wilson (the default), agresti_coull, jeffreys, mid-p, clopper-pearson "
            "or sequential.",
        ),
    ] = None,
    plot: PlotPath = None,
    output_format: OutputFormat = None,
    output_path: OutputPath = None,
) -> None:
    """Compute the trials needed for an interval's width, to show a bound, or to detect a lift."""
    validate_chart_paths({"--plot": plot})
    writer = ResultWriter(output_format, output_path, [], {"--plot": plot})
    plan = plan_sample_size(
        rate,
        width=width,
        below=below,
        above=above,
        lift=lift,
        power=power,
        level=level,
        interval=interval,
    )
    values = {field.name: getattr(plan, field.name) for field in fields(plan) if field.repr}
    row = {name: value for name, value in values.items() if value is not None}
    row["total_trials"] = plan.total_trials
    conclusion, *details = _describe_plan(plan)
    title = f"Trials {_describe_goal(plan)}"
    writer.write(
        Result(
            rows=pd.DataFrame([row]),
            json_fields=row,
            display=[conclusion, *details],
            title=title,
            conclusion=[conclusion],
            build_report_charts=lambda: [_build_curve_chart(plan, title)],
            caption=f"{title}.",
            charts={plot: _build_curve_chart(plan, title)} if plot else {},
        )
    )


def _format_percent(proportion: float) -> str:
    return format_level(float(f"{proportion:.10g}"))


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def _describe_goal(plan: SampleSizePlan) -> str:
    """Return the phrase that follows "trials"."""
    rate, target = _format_percent(plan.rate), _format_percent(plan.target)
    if plan.goal == "width":
        return f"for an interval of width {target} at a rate of {rate}"
    if plan.goal == "lift":
        return f"to detect a change from {rate} to {_format_percent(plan.rate * (1 + plan.target))}"
    return f"to show that a rate of {rate} is {plan.goal} {target}"


def _describe_plan(plan: SampleSizePlan) -> list[str]:
    """Return the answer, and then sentences on the analysis that it assumes."""
    trials, level = _format_count(plan.trials, "trial", "trials"), _format_percent(plan.level)
    if plan.goal == "lift":
        trials += f" per arm ({plan.total_trials:,} in all)"
    answer = f"You need {trials} {_describe_goal(plan)}."
    if plan.power is None or plan.target_power is None:
        return [
            answer,
            f"The {level} {plan.interval} interval then has an expected width of "
            f"{plan.expected_width:.4g}, or about \N{PLUS-MINUS SIGN}"
            f"{_format_percent(plan.target / 2)}. One sample's interval may be wider or narrower.",
        ]
    power = (
        f"The exact power is {format_probability(plan.power, 1, as_percent=True)}, and it is at "
        f"least {_format_percent(plan.target_power)} at every larger size."
    )
    if plan.critical_count is None:
        test = f"a two-sided score (chi-squared) test at {level} confidence"
        return [answer, power, f"This assumes {test}, applied once at the end."]
    count, singular, plural = plan.critical_count, "success", "successes"
    if plan.goal == "above":
        count, singular, plural = plan.trials - count, "failure", "failures"
    outcome = f"at most {_format_count(count, singular, plural)}" if count else f"no {singular}"
    rule = f"With {outcome}, the one-sided exact binomial test shows it at {level} confidence."
    return [answer, rule] if plan.rate in (0, 1) else [answer, rule, power]


def _build_curve_chart(plan: SampleSizePlan, title: str) -> LineChart:
    """Plot the power or the expected width against the trials, in percent."""
    curve = plan.compute_curve().set_index("trials").squeeze("columns") * 100
    name = "expected width" if plan.goal == "width" else "power"
    x_label = "trials per arm" if plan.goal == "lift" else "trials"
    series = [
        Series(f"exact {name}", curve.index, curve),
        Series(f"{plan.trials:,} {x_label}", [plan.trials], points=[curve[plan.trials]]),
    ]
    target = plan.target if plan.target_power is None else plan.target_power
    return LineChart(x_label, f"{name} (%)", [Panel(series, title, 100 * target)])
