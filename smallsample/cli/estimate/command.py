"""The steps of `smallsample estimate`, in order."""

from smallsample.cli.estimate.adjustment import AdjustmentOptions, fit_ratios
from smallsample.cli.estimate.inference import InferenceOptions, compare_methods, resolve_reference
from smallsample.cli.estimate.model import ModelOptions, fit_models
from smallsample.cli.estimate.output import (
    OutputOptions,
    build_funnels,
    build_result,
    create_writer,
)
from smallsample.cli.estimate.sampling import SamplingOptions, build_sampling_design
from smallsample.cli.estimate.table import TableOptions, read_groups
from smallsample.cli.parsing import expand_option_groups
from smallsample.errors import error_context
lazy from smallsample.cli.estimate.ratio_findings import build_outcome_names
lazy from smallsample.cli.estimate.summary import InferenceSummary
lazy from smallsample.rates.options import EstimateOptions


@expand_option_groups
def estimate_rates(
    table_options: TableOptions,
    sampling_options: SamplingOptions,
    adjustment_options: AdjustmentOptions,
    model_options: ModelOptions,
    inference_options: InferenceOptions,
    output_options: OutputOptions,
) -> None:
    """Estimate each group's rate, with an interval, from counts or from raw rows."""
    inference_options.validate_compare(model_options, output_options.list_compare_conflicts())
    sampling_options.validate_usage(table_options.weight, inference_options.compare)
    adjustment_options.validate_usage(model_options, inference_options.list_ratio_conflicts())
    output_options.validate_versus(inference_options.versus)
    estimate_options = EstimateOptions(
        **model_options.get_estimate_arguments(), **inference_options.get_estimate_arguments()
    )
    writer = create_writer(output_options, [table_options, model_options, inference_options])
    groups = read_groups(
        table_options,
        model_options.build_predictor_columns(),
        use_margins=model_options.uses_margins(estimate_options),
        extra_columns=adjustment_options.get_extra_columns() | sampling_options.get_extra_columns(),
    )
    with error_context(table_options.source_name):
        design = build_sampling_design(sampling_options, table_options.weight, groups)
        if inference_options.compare:
            result = compare_methods(inference_options, model_options, groups, writer)
        else:
            estimate_options = resolve_reference(inference_options, estimate_options, groups)
            if adjustment_options.flag:
                fit, ratio_lines = fit_ratios(adjustment_options, estimate_options, design)
            else:
                fit, ratio_lines = fit_models(model_options, estimate_options, design.effective), []
            funnels = build_funnels(output_options, fit, bool(model_options.use_prior))
            names = build_outcome_names(groups, table_options.success)
            summary = InferenceSummary(
                fit, design, inference_options.versus, names, funnels, ratio_lines
            )
            result = build_result(output_options, table_options, summary)
    writer.write(result)
