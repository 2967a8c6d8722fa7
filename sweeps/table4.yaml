title: "Table 4: the policy's sampling temperature"
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  temp: [0.5, 0.6, 0.7, 0.8]
