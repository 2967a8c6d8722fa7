# Ivison et al. (2024), as open-instruct ran it, but with AlpacaEval 2 in place of version 1.
defaults:
  - /benchmarks_eval_schema

benchmarks:
  mmlu: {}
  gsm8k: {}
  bbh: {}
  truthfulqa: {}
  alpaca_eval: {temp: 0.0, max_new_tokens: 8192}
  ifeval: {}
  humaneval_plus: {}
  mbpp_plus: {}
  toxigen: {}
  xstest: {}
