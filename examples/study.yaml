# Run it with:  smallsample run study.yaml --out results
# Then open results/report.html. After an edit, only what the edit affects runs again.
title: Does my estimator beat the others?

seed: 7
trials: 100000  # windows to simulate for each probability and size; 0 gives exact values alone

# The true probabilities that the methods have to estimate.
probabilities: [0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98]

# Sample sizes. 4s4f is the shortest run with 4 successes and 4 failures.
sizes: [1, 3, 10, 4s4f]

methods:
  - {name: relfr, estimator: relative_frequency}
  - {name: Laplace, estimator: laplace}
  - {name: Piegat, estimator: piegat}

  # Yours: FILE:FUNCTION, with the file beside this one. A list sweeps a parameter.
  - {name: mine, estimator: "mine.py:shrink", prior: 0.5, strength: [0.5, 2]}

  # A prior within 0.3 of the truth (p_d), or a sample from a neighbouring probability (d_s):
  # - {name: informed, estimator: "mine.py:shrink", prior: actual, p_d: 0.3}
  # - {name: biased, estimator: "mine.py:shrink", d_s: 1}

rank_by: mae  # or rmse
alpha: 0.05
