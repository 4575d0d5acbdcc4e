"""scikit-learn estimators based on the m-estimate.

This package requires the ``sklearn`` extra: ``pip install "smallsample[sklearn]"``.
"""

lazy from smallsample.sklearn.encoder import MEstimateEncoder
lazy from smallsample.sklearn.naive_bayes import MEstimateNB
lazy from smallsample.sklearn.tree import SmoothedTreeClassifier

__all__ = ["MEstimateEncoder", "MEstimateNB", "SmoothedTreeClassifier"]
