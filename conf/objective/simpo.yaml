defaults:
  - /simpo_objective_schema

name: simpo
