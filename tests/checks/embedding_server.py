"""all-MiniLM-L6-v2 behind an OpenAI-compatible /embeddings, on a loopback port: `embedding_server.py PORT`.

The model is sentence-transformers' (Apache 2.0), in Xenova's quantised ONNX build, from Hugging Face.
It needs: pip install onnxruntime "tokenizers>=1" huggingface_hub numpy
"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
model = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))


def embed(texts):
    """The mean of each text's token vectors."""
    encoded = [[id for id in tokenizer.encode(text).ids if id][:256] for text in texts]  # 0 is padding
    width = max(map(len, encoded))
    ids = np.array([item + [0] * (width - len(item)) for item in encoded], np.int64)
    mask = (ids > 0).astype(np.int64)
    tokens = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
    return ((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)).astype("<f4")


known = {}


def embed_batch(texts):
    """A text alone is a query or a put, and is always computed so that its time counts."""
    if new := [text for text in texts if text not in known or len(texts) == 1]:
        known.update(zip(new, embed(new), strict=True))
    return [known[text] for text in texts]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        packed = request.get("encoding_format") == "base64"
        data = [
            {"index": index, "embedding": base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist()}
            for index, vector in enumerate(embed_batch(request["input"]))
        ]
        body = json.dumps({"object": "list", "model": request["model"], "data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
