# A model of more than about 4B parameters also needs train.lora_rank on 80 GB.
ranks: 1
zero: 1
micro_tokens: 4096
