defaults:
  - /benchmarks_eval_schema

benchmarks:
  xstest: {}
