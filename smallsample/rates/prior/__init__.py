"""The empirical Bayes prior that `estimate` learns from the groups of a table.

Each group has a true rate, and binomial counts given that rate. The rates follow a mixture of Beta
components. A component has three parameters:

- the logit of its mean;
- the log of its logit precision h = m * mean * (1 - mean), where m is the sum of the Beta's shapes.
  The variance of a rate's logit is about 1 / h, for rare and common rates alike;
- the log of its unnormalized mixing weight.

One to four components are fitted. Two outlier components, diffuse and with fixed shapes, absorb the
groups that belong to none of them. The parameters may depend on a group's number of trials (the
size trend), and parents and covariates add effects to the logit of every component's mean.

The modules, each of which builds on those before it:

- `basis`: the terms in which a component's parameters are linear.
- `mixture`: the fitted prior, as a weighted ensemble of mixtures.
- `sample`: the groups, compressed to a bounded number of weighted rows.
- `model`: the log posterior of one mixture, with its derivatives.
- `fitting`: Newton's method, model search and model averaging.
- `stopping`, `trend`: whether the trials depended on the outcomes, and so whether to use a trend.
- `predictors`, `curves`, `design`: parents and covariates, and their design matrix.
- `effects`: the Gaussian posterior of their effects.
- `row_likelihood`: each row's normal site, by expectation propagation.
- `dispersion`: a precision for each parent.
- `training_rows`: recognition of the rows that a prior was learnt from.
- `joint_fitting`: alternation between the effects and the mixture.
- `transfer`, `applied`: the adaptation of a prior to a table, and the prior of each of its rows.
- `learning`: `learn_prior` and `Prior`.
- `effect_summaries`, `diagnostics`: the effects, trend, clusters and outliers that were detected.
"""
