"""`smallsample estimate`: estimate each group's rate.

`command` calls the steps in order. Each help panel is a module with an option group and the steps
that use it, so a new flag is a new field and its handling in that one module:

- `table`: reading the table and choosing its columns.
- `sampling`: sampling weights and clusters.
- `model`: the method, the prior and its predictors.
- `inference`: intervals, comparisons of groups, and `--compare`.
- `output`: sorting, formats and plots.

`summary` collects the sentences of `findings` and `best_group`, and `prior_summary` describes the
prior. `charts` builds the plots.
"""
