title: "Figure 5: the score by prefix length"
note: A prefix of 0 is on-policy sampling at the other rows' temperature and learning rate.
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  prefix: [0, 2, 4, 8, 10, 20, 30, 50, 75, 100]
small:
  max_new_tokens: 128  # room for the longest prefix
