title: "Table 11: small models"
every_row: {setting: paper, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  model: [smollm2_135m, gemma2_2b]
  strategy: [off_policy, on_policy, continuation]
