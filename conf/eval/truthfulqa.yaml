defaults:
  - /benchmarks_eval_schema

benchmarks:
  truthfulqa: {}
