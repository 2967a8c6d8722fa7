defaults:
  - /benchmarks_eval_schema

benchmarks:
  humaneval_plus: {}
