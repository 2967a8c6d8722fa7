title: "Figure 1: on-policy against off-policy data on Mistral-Base"
every_row: {model: mistral_7b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  strategy: [on_policy, off_policy]
