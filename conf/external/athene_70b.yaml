# It has Llama 3's template, and a licence for research only.
name: Nexusflow/Athene-70B
stop_tokens: ["<|end_of_text|>", "<|eot_id|>"]
