defaults:
  - /reward_judge_schema
