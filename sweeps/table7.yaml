title: "Table 7: the hyperparameter search"
note: >-
  The rates are those of Appendix A and the prefixes those of Section 4.1. The paper gives no grid for
  beta or gamma, so they stay at Table 7's values. The best cell is selected on the test benchmark,
  as the paper names no validation set, so its score is biased upwards.
every_row: {eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  model: [llama3_8b, gemma2_9b]
  objective: [dpo, simpo, wpo]
  train.lr: [3e-7, 5e-7, 8e-7, 1e-6]
  prefix: [2, 4, 8]
small:
  train.lr: [6e-6, 1e-5, 1.6e-5, 2e-5]  # twenty times the paper's
