title: "Table 6: reward and consistency weight of each strategy"
every_row: {model: gemma2_9b, until: pairs}
grid:
  strategy: [on_policy, off_policy, continuation, rewriting]
