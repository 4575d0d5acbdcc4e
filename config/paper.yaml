# yaml-language-server: $schema=study.schema.json
title: Probability estimates from small samples, after Cestnik (2019)
published: cestnik-2019

# The author's samples: R's set.seed(123), then 100,500 draws for each probability.
generator: r
seed: 123
trials: 100000
spare_draws: 500

probabilities: [0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5,
                0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99]
sizes: [1, 2, 3, 4, 5, 6, 7, 10, 100, 3s3f, 4s4f, 5s5f]
methods:
  - {name: relfr, estimator: relative_frequency}
  - {name: Laplace, estimator: laplace}
  - {name: Piegat, estimator: piegat}
  - {name: Cestnik, estimator: m_estimate, m: 2, prior: actual}
  - {name: Cestnik_pd0.3, estimator: m_estimate, m: 2, prior: actual, p_d: 0.3}
  - {name: Cestnik_pd0.5, estimator: m_estimate, m: 2, prior: actual, p_d: 0.5}
  - {name: Cestnik_pd1.0, estimator: m_estimate, m: 2, prior: actual, p_d: 1.0}
split_by: [method, p_d]

figure_sizes: [1, 2, 3, 10, 100, 4s4f]
rank_sizes: [1, 2, 3, 4, 5, 6, 7]
alpha: 0.01
nemenyi_df: scmamp
