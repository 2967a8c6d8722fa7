defaults:
  - /kto_objective_schema

name: kto
