# Its template always writes a system turn with a date, which inco fixes.
name: meta-llama/Llama-3.3-70B-Instruct
stop_tokens: ["<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"]
