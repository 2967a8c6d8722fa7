title: "Controls: what in continuation makes the difference"
note: All rows have continuation's learning rate and beta, unlike the on-policy rows of Table 1.
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
rows:
  - {prefix: 0, temp: 0.6}  # the baseline: only the prefix is missing
  - {prefix: 0, temp: 0.8}  # on-policy data
  - {strategy: continuation}  # the method
  - {external: policy}  # a hotter opening, but no stronger model
  - {prefix_from: other_prompt}  # a strong model's words, but not about this prompt
  - {train.mask_prefix: true}  # the prefix steers the sample, and is not learned
  - {prefix_from: first_sample}  # the prefix cancels between chosen and rejected
