defaults:
  - /function_objective_schema

name: function
