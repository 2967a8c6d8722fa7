title: "Figure 4: reward and consistency weight by prefix length"
note: A prefix of 0 is on-policy sampling at the other rows' temperature.
every_row: {model: gemma2_9b, until: pairs}
grid:
  prefix: [0, 2, 4, 8, 10, 20, 30, 50, 75, 100]
small:
  max_new_tokens: 128  # room for the longest prefix
