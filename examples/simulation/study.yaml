# Run it with:  smallsample run study.yaml --out results
# Then open results/report.html. After an edit, only what the edit affects runs again.
title: Which estimate of the centre holds up under heavy tails?
kind: simulation
seed: 7

# A function of a random generator and the factors, which returns (data, truth).
data_generator: "mine.py:draw_sample"

# Every combination of the factors' levels is a condition.
factors:
  n: [5, 20, 80]
  df: [3, 30]
repeats: 1000

# Functions of the data. Further keys are their parameters, and a list sweeps one.
methods:
  - {name: mean, estimator: "mine.py:estimate_mean"}
  - {name: trimmed, estimator: "mine.py:estimate_trimmed_mean", trim: [0.2, 0.4]}

# Built-in metrics, or a function of (result, truth), such as "mine.py:is_far".
metrics: [rmse, coverage, width]
rank_by: rmse
