defaults:
  - /benchmarks_eval_schema

benchmarks:
  alpaca_eval:
    temp: ${model.alpaca_eval_temp}
    max_new_tokens: ${model.alpaca_eval_tokens}
