# yaml-language-server: $schema=study.schema.json
title: What a biased sample costs each estimator
probabilities: [0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5,
                0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99]
sizes: [1, 2, 3, 4, 5, 6, 7]
methods:
  - {name: relfr, label: relative frequency, estimator: relative_frequency, d_s: &steps [0, 1, 2, 4, 6, 8, 10], d_s_form: &forms [uniform, extreme]}
  - {name: Laplace, label: Laplace, estimator: laplace, d_s: *steps, d_s_form: *forms}
  - {name: Piegat, label: Piegat, estimator: piegat, d_s: *steps, d_s_form: *forms}
  - {name: flat, label: flat, estimator: flat, d_s: *steps, d_s_form: *forms}
  - {name: Cestnik, label: m-estimate, estimator: m_estimate, m: 2, prior: actual, p_d: [0, 0.3, 0.5, 1], d_s: *steps, d_s_form: *forms}
split_by: [p_d]

figure_sizes: [1, 7]
# The ranking is of the methods on a sample from up to 6 grid steps away.
rank_methods: [relfr_ds6, Laplace_ds6, Piegat_ds6, flat_ds6,
               Cestnik_pd0_ds6, Cestnik_pd0.3_ds6, Cestnik_pd0.5_ds6, Cestnik_pd1_ds6]
