# yaml-language-server: $schema=study.schema.json
title: Which estimate serves a classifier best?
kind: classifiers
seed: 2019
sizes: [20, 50, 120]
repeats: 5
datasets:
  - {name: iris, file: "sklearn:iris", target: target}
  - {name: wine, file: "sklearn:wine", target: target}
  - {name: breast-cancer, file: "sklearn:breast_cancer", target: target}
  - {name: digits, file: "sklearn:digits", target: target}
methods:
  # The textbook naive Bayes applies Laplace's rule to P(value | class).
  - {name: CategoricalNB, label: textbook NB, estimator: "sklearn.naive_bayes:CategoricalNB"}
  # Cestnik's naive Bayes estimates P(class | value) instead.
  - {name: NB-Laplace, label: Cestnik NB (Laplace), estimator: MEstimateNB, method: laplace}
  - {name: NB-m, label: Cestnik NB (m), estimator: MEstimateNB}
  - {name: tree-Laplace, label: tree (Laplace), estimator: SmoothedTreeClassifier, method: laplace}
  - {name: tree-m, label: tree (m), estimator: SmoothedTreeClassifier, soft: false}
