title: "Appendix F: pairs in which the external response must be chosen"
note: Hybrid has the same candidates as constrained, and pairs them freely.
every_row: {model: gemma2_9b, eval: alpaca_eval, keep_out: [arena_hard]}
grid:
  strategy: [on_policy, hybrid, constrained]
