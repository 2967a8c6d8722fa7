defaults:
  - /classifier_reward_schema
