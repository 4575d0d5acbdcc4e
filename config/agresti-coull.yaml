# yaml-language-server: $schema=study.schema.json
title: Mean coverage of intervals for a proportion, after Agresti and Coull (1998)
kind: intervals
probabilities: {from: 0.002, to: 0.998, step: 0.002}  # for the figures; the means are integrals
sizes: [5, 15, 30, 50, 100]
rank_by: mean_coverage
methods:
  - {name: Wald, interval: wald}
  - {name: Wilson, interval: wilson}
  - {name: Agresti-Coull, interval: agresti_coull}
  - {name: Mid-p, interval: mid-p}
  - {name: Clopper-Pearson, interval: clopper-pearson}
figure_sizes: [5, 30, 100]
figure_probabilities: [0.1]
