"""OpenAI-compatible servers on loopback: a real llama-server, and a mock that misbehaves."""

import json
import math
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import tiny
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

KEY = "sk-only-for-tests-4711"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_gguf(out):
    """SmolLM2-135M in llama.cpp's format, in float32, which its plain CPU build runs fastest."""
    import gguf

    patterns = ["*.json", "*.safetensors"]
    folder = Path(snapshot_download(tiny.SMOLLM, allow_patterns=patterns, ignore_patterns="*/*"))
    config, tokenizer, settings = (
        json.loads((folder / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types([3 if index in special else 1 for index in range(len(vocab))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama(program, folder):
    model, port = folder / "model.gguf", free_port()
    write_gguf(model)
    options = f"--host 127.0.0.1 --port {port} -t 1 -np 4 -c 16384 --cache-ram 0 --offline".split()
    with (folder / "log").open("w") as log:
        command = [program, "-m", model, *options, "--api-key", KEY]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        while not _answers(f"http://127.0.0.1:{port}/health"):
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
        model.unlink()


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def completion(text, finish="length", top=None, **message):
    """`top` gives the probabilities of the likeliest first tokens."""
    message |= {"role": "assistant", "content": text}
    choice = {"index": 0, "finish_reason": finish, "message": message}
    if top:
        tokens = [{"token": token, "logprob": math.log(share)} for token, share in top.items()]
        choice["logprobs"] = {"content": [tokens[0] | {"top_logprobs": tokens}]}
    return {"choices": [choice]}


class Mock(ThreadingHTTPServer):
    """`answer(request)` gives a response's JSON, or an HTTP status. `requests` lists them all."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda request: completion(f"Draft {request.get('seed', 0) % 1000} says")
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer, status = self.server.answer(request), 200
        if isinstance(answer, int):  # with the key in it, as careless servers do
            answer, status = {"error": {"message": f"no: {self.headers['Authorization']}"}}, answer
        body = json.dumps(answer).encode()
        with suppress(ConnectionError):  # the client has timed out
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
