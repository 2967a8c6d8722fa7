defaults:
  - /benchmarks_eval_schema

benchmarks:
  gsm8k: {}
