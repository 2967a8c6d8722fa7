title: "Table 2: other datasets"
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  dataset: [ultrafeedback, infinity_preference, helpsteer2]
  strategy: [off_policy, on_policy, continuation]
