# yaml-language-server: $schema=study.schema.json
title: An estimator that knows how wrong its prior may be
probabilities: [0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5,
                0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99]
# Probabilities that lie between those above, and beyond them.
second_grid: [0.004, 0.027, 0.073, 0.131, 0.177, 0.229, 0.271, 0.333, 0.379, 0.421, 0.477,
              0.523, 0.579, 0.621, 0.667, 0.729, 0.771, 0.823, 0.869, 0.927, 0.973, 0.996]
sizes: [1, 2, 3, 4, 5, 6, 7]
methods:
  - {name: Laplace, estimator: laplace}
  - {name: Piegat, estimator: piegat}
  - {name: Cestnik, label: m-estimate, estimator: m_estimate, m: 2, prior: actual, p_d: [0.3, 0.5, 1]}
  - {name: median, label: posterior median, estimator: noisy_prior_median, prior: actual, p_d: [0.3, 0.5, 1]}
  # The same estimator, told the wrong p_d.
  - {name: misjudged_pd0.3, label: 'median at true 0.3', estimator: noisy_prior_median, prior: actual, p_d: 0.3, assumed_p_d: [0.15, 0.6]}
  - {name: misjudged_pd0.5, label: 'median at true 0.5', estimator: noisy_prior_median, prior: actual, p_d: 0.5, assumed_p_d: [0.25, 1]}
  - {name: misjudged_pd1, label: 'median at true 1', estimator: noisy_prior_median, prior: actual, p_d: 1, assumed_p_d: [0.25, 0.5]}
split_by: [p_d]

figure_sizes: [1]
figure_methods: &compared [Laplace, Piegat, Cestnik_pd0.3, Cestnik_pd0.5, Cestnik_pd1,
                           median_pd0.3, median_pd0.5, median_pd1]
rank_methods: *compared
