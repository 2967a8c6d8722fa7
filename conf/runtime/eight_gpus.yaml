ranks: 8
zero: 3
micro_tokens: 4096
