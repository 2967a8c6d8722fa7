defaults:
  - /benchmarks_eval_schema

benchmarks:
  mbpp_plus: {}
