defaults:
  - /cpo_objective_schema

name: cpo
