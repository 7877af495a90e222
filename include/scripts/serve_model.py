"""Serve a Hugging Face language model on loopback, with the core of OpenAI's completions API."""

import argparse
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer


class Model:
    def __init__(self, name: str) -> None:
        self.has_encoder = AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = AutoModelForSeq2SeqLM if self.has_encoder else AutoModelForCausalLM
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.network = kind.from_pretrained(name).to(self.device)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.tokenizer.padding_side = "right" if self.has_encoder else "left"
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.busy = Lock()

    def complete(self, prompts: list[str], max_tokens: int) -> list[str]:
        with self.busy:
            batch = self.tokenizer(prompts, padding=True, return_tensors="pt").to(self.device)
            tokens = self.network.generate(**batch, max_new_tokens=max_tokens, do_sample=False)
            new = tokens if self.has_encoder else tokens[:, batch.input_ids.shape[1] :]
            return list(self.tokenizer.batch_decode(new, skip_special_tokens=True))


class Handler(BaseHTTPRequestHandler):
    model: Model

    def do_GET(self) -> None:
        self.answer(HTTPStatus.OK if self.path == "/health" else HTTPStatus.NOT_FOUND, {})

    def do_POST(self) -> None:
        if self.path != "/v1/completions":
            return self.answer(HTTPStatus.NOT_FOUND, {})
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompts = [request["prompt"]] if isinstance(request["prompt"], str) else request["prompt"]
            texts = self.model.complete(prompts, int(request.get("max_tokens", 16)))
        except (KeyError, TypeError, ValueError) as error:
            return self.answer(HTTPStatus.BAD_REQUEST, {"error": {"message": repr(error)}})
        choices = [{"index": index, "text": text} for index, text in enumerate(texts)]
        return self.answer(HTTPStatus.OK, {"choices": choices})

    def answer(self, status: HTTPStatus, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    Handler.model = Model(args.model)
    print(f"serving {args.model} on port {args.port}")
    ThreadingHTTPServer(("127.0.0.1", args.port), Handler).serve_forever()


if __name__ == "__main__":
    main()
