defaults:
  - /dpo_objective_schema

name: wpo
