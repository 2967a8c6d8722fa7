defaults:
  - /benchmarks_eval_schema

benchmarks:
  toxigen: {}
