# Without a system turn, its template writes one that names Qwen and Alibaba Cloud.
name: Qwen/Qwen2.5-72B-Instruct
stop_tokens: ["<|im_end|>", "<|endoftext|>"]
