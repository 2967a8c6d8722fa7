defaults:
  - /dpo_objective_schema

name: dpo
