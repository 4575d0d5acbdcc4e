# yaml-language-server: $schema=study.schema.json
title: The best m for a size, a loss and a distortion
probabilities: [0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5,
                0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99]
sizes: [1, 2, 3, 5, 7, 10, 20]
optimal_m: [0.1, 0.2, 0.3, 0.5, 0.7, 1]

# The search is exact. These methods show it by simulation too, at one distortion.
methods:
  - {name: Laplace, estimator: laplace}
  - {name: Cestnik, label: m-estimate, estimator: m_estimate, m: [1, 2, 4, 8, 16], prior: actual, p_d: 0.3}
split_by: [p_d]
figure_sizes: [1]
