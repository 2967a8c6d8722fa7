title: "Table 3: other external models"
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  external: [qwen2p5_72b, athene_70b, llama3p3_70b]
  strategy: [off_policy, on_policy, continuation]
