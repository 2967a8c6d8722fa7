# @package _global_
defaults:
  - /hub_dataset_schema

dataset:
  name: HuggingFaceH4/ultrafeedback_binarized
  revision: 3949bf5f8c17c394422ccfab0c31ea9c20bdeb85 # 61,135 rows; an older one has 61,966
  split: train_prefs
  prompts: 61135
  published:
    - {policy: google/gemma-2-9b-it, name: princeton-nlp/gemma2-ultrafeedback-armorm}
    - {policy: meta-llama/Meta-Llama-3-8B-Instruct, name: princeton-nlp/llama3-ultrafeedback-armorm}
max_new_tokens: 4096
