"""The study type `errors`: the errors of estimators over probabilities and sample sizes."""
