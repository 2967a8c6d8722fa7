defaults:
  - /local_judge_schema
