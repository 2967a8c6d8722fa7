defaults:
  - /api_judge_schema
