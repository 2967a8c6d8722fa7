# Section 4.1. The paper gives no decoding settings, so each model has SimPO's.
defaults:
  - alpaca_eval
  - arena_hard
