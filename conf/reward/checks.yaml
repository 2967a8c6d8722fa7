defaults:
  - /checks_reward_schema

name: cross-encoder/ms-marco-MiniLM-L6-v2
