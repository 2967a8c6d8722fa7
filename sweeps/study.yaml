title: "The study: each strategy at its best rate"
note: The rates are those that scored highest in study_tuning.
every_row: {external: smollm2_1p7b}
rows:
  - {strategy: on_policy, temp: 0.8, train.lr: 4e-5}  # the paper's baseline
  - {strategy: on_policy, temp: 0.6, train.lr: 8e-5}
  - {strategy: off_policy, train.lr: 4e-5}
  - {prefix: 4, train.lr: 4e-5}
  - {prefix: auto, train.lr: 8e-5}
  - {strategy: on_policy, temp: 0.8, n_samples: 2, train.lr: 2e-5}  # Figure 6's question
  - {prefix: 4, n_samples: 2, train.lr: 4e-5}
  - {objective: none}
