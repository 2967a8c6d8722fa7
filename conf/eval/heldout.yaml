defaults:
  - /heldout_eval_schema
