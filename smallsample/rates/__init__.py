"""Estimation of the rates of many groups, by default with an empirical Bayes prior.

`api` has the public functions. They validate their arguments (`arguments`, `options`) and build a
`model.RateModel`, which combines the counts with a prior (`prior`, `formulas`) and computes each
output column from the groups' posteriors (`posterior`, `comparison`, `contrasts`, `best_group`)
or from their counts (`intervals`, `sequential`). `effective_counts` prepares weighted or clustered
counts for it. `overall_effect` and `more_trials` build on its comparisons. `ratios` applies it to
ratios of observed to expected counts, which `case_mix` can fit, and `funnel` finds the outliers.
"""
