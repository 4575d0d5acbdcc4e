# yaml-language-server: $schema=study.schema.json
title: Do the intervals of estimate hold?
kind: calibration
repeats: 60
max_total_groups: 9000

groups: [5, 10]
means: [0.05, 0.3]
m: [2, 20, 500]
trials: [5, 45]

rare_means: [1.0e-6]
rare_shapes: [0.5, 4]
rare_events: [0.1, 2, 30]

population_groups: [300]
populations:
  - one_beta
  - high_outliers
  - low_outliers
  - outliers_both_ends
  - near_one
  - two_kinds
  - three_kinds
  - logit_normal
  - heavy_tails
  - rising_trend
  - falling_trend
  - trend_and_outliers
  - parents
  - two_levels
  - covariates
  - parents_covariates
  - parents_covariates_outliers
  - useless_covariates
  - ab_tests

designs: [fixed, stopped, adaptive, weighted, clustered]
design_populations: [one_beta]
design_groups: [30, 200]
