title: "Table 9: one prompt under each strategy"
every_row:
  model: gemma2_9b
  dataset: file
  dataset.path: ${sweeps:table9.jsonl}
  eval: none
  until: pairs
grid:
  strategy: [on_policy, off_policy, continuation, rewriting]
small:  # the default reward needs rules, and this prompt has none
  reward: classifier
  reward.name: cross-encoder/ms-marco-MiniLM-L6-v2
  max_new_tokens: 64
