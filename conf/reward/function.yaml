defaults:
  - /function_reward_schema
