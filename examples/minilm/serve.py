"""Serves sentence embeddings from all-MiniLM-L6-v2 on one CPU thread."""

import os

# The libraries read these as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, Field, ValidationError
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL_FOLDER = Path(__file__).resolve().parent / "model"
MAX_TEXTS = 64
MAX_CHARACTERS = 10_000
MAX_TOKENS = 256


class EmbedRequest(BaseModel, extra="forbid"):
    texts: list[Annotated[str, Field(max_length=MAX_CHARACTERS)]] = Field(
        min_length=1, max_length=MAX_TEXTS
    )


def model_file(name: str) -> str:
    """Uses the network only for a file that is not here yet."""
    path = MODEL_FOLDER / name
    if not path.exists():
        from huggingface_hub import hf_hub_download

        hf_hub_download(REPOSITORY, name, local_dir=MODEL_FOLDER)
    return str(path)


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            model_file("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> list[float]:
        """Takes one text, because a full batch would outgrow the replica's memory."""
        ids = np.array([self.tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        [[token_vectors]] = self.session.run(["last_hidden_state"], inputs)
        mean = token_vectors.mean(axis=0)
        embedding: list[float] = (mean / np.linalg.norm(mean)).tolist()
        return embedding


def parse_texts(body: bytes) -> list[str]:
    try:
        return EmbedRequest.model_validate_json(body).texts
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "body"
        advice = 'Send {"texts": ["some text"]}.'
        raise HTTPException(400, f"{place}: {first['msg']}. {advice}") from None


def create_app(embedder: Embedder) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Off the event loop, so that /health answers while requests queue.
    inference = ThreadPoolExecutor(max_workers=1)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/embed")
    async def embed(request: Request) -> dict[str, list[list[float]]]:
        texts = parse_texts(await request.body())
        work = inference.submit(lambda: [embedder.embed(text) for text in texts])
        return {"embeddings": await asyncio.wrap_future(work)}

    return app


if __name__ == "__main__":
    # The model loads first, so an open port means that the server is ready.
    uvicorn.run(
        create_app(Embedder()),
        host="127.0.0.1",
        port=int(os.environ.get("PORT", "8000")),
        access_log=False,
        # A proxy in front should be the one to close an idle connection.
        timeout_keep_alive=600,
    )
