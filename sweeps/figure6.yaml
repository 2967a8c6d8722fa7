title: "Figure 6: the score by samples per prompt"
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  strategy: [on_policy, continuation]
  n_samples: [2, 3, 4, 5, 6, 8]
