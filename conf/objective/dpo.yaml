defaults:
  - /dpo_objective_schema

beta: 0.1
