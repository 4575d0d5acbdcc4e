# yaml-language-server: $schema=study.schema.json
title: The probability of what was never seen
kind: unseen
distributions:
  - {name: zipf-1, family: zipf, types: 10000, shape: 1}
  - {name: zipf-1.5, family: zipf, types: 10000, shape: 1.5}
  - {name: uniform, family: uniform, types: 10000}
  - {name: dirichlet-0.1, family: dirichlet, types: 10000, shape: 0.1}
  - {name: dirichlet-0.5, family: dirichlet, types: 10000, shape: 0.5}
  - {name: dirichlet-1, family: dirichlet, types: 10000, shape: 1}
sizes: [100, 300, 1000, 3000, 10000, 30000]
repeats: 50
methods:
  - {name: Good-Turing, estimator: simple_good_turing}
  - {name: add-1, estimator: add_k, k: 1}
  - {name: add-0.5, estimator: add_k, k: 0.5}
  - {name: m-estimate, estimator: m_estimate, m: 100}
  - {name: Witten-Bell, estimator: witten_bell}
  - {name: discounting, estimator: absolute_discounting}
