# yaml-language-server: $schema=study.schema.json
title: Intervals for a difference of two proportions, after Newcombe (1998)
kind: intervals
contrast: difference
probabilities: {from: 0.01, to: 0.99, step: 0.01}
sizes: [[5, 5], [10, 10], [10, 30], [30, 30], [70, 80]]
rank_by: mean_coverage
methods:
  - {name: Wald, interval: wald}
  - {name: Newcombe, interval: newcombe}
  - {name: Agresti-Caffo, interval: agresti_caffo}
  - {name: Miettinen-Nurminen, interval: miettinen_nurminen}
examples: [[56, 70, 48, 80], [9, 10, 3, 10], [5, 56, 0, 29], [0, 10, 0, 20], [10, 10, 0, 20]]
figure_sizes: [[10, 10], [70, 80]]
figure_probabilities: [0.1, 0.5]
