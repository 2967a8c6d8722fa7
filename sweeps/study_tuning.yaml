title: "The study: four rates for each arm"
note: On the tuning prompts and a seed of its own. The study takes each arm's best rate.
every_row: {external: smollm2_1p7b, seed: 100}
rows:
  - {strategy: on_policy, temp: 0.8}
  - {strategy: on_policy, temp: 0.6}
  - {strategy: off_policy}
  - {prefix: 4}
  - {prefix: auto}
  - {strategy: on_policy, temp: 0.8, n_samples: 2}
  - {prefix: 4, n_samples: 2}
grid:
  train.lr: [1e-5, 2e-5, 4e-5, 8e-5]
