defaults:
  - /ipo_objective_schema

name: ipo
