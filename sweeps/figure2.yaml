title: "Figure 2: the reward of a response's beginning against its final reward"
rows:
  - {model: llama3_8b, strategy: on_policy, partial_tokens: 100, until: pairs}
small:
  partial_tokens: 16  # the default task's responses have at most 48
