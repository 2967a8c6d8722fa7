defaults:
  - /benchmarks_eval_schema

benchmarks:
  arena_hard: {}
