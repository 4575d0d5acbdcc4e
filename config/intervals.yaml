# yaml-language-server: $schema=study.schema.json
title: Which intervals hold their level?
kind: intervals
level: 0.95
# These intervals and sizes treat successes and failures alike, so p above 0.5 mirrors p below.
probabilities: {from: 0.001, to: 0.5, count: 500}
sizes: [{from: 1, to: 640}, 1s1f, 4s4f]
look_every: 1
methods:
  - {name: Wald, interval: wald}
  - {name: Wilson, interval: wilson}
  - {name: Agresti-Coull, interval: agresti_coull}
  - {name: Jeffreys, interval: jeffreys}
  - {name: Clopper-Pearson, interval: clopper-pearson}
  - {name: Sequential, interval: sequential}
figure_sizes: [20, 100, 1s1f, 4s4f]
figure_probabilities: [0.005]
published: brown-2001
