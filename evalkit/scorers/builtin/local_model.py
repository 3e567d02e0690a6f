"""A sentence-embedding model that runs on this machine, from ONNX weights."""

import functools
import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evalkit.errors import ConfigurationError

WINDOW_TOKEN_COUNT = 256
"""The token count of one model input. A longer text is split into several windows and is never truncated."""
BATCH_SIZE = 32


class LocalModel:
    """A BERT-style, mean-pooled embedding model."""

    def __init__(self, weights: Path, tokenizer: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        with weights.open("rb") as file:
            self.weights_hash = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def embed(self, texts: Sequence[str]) -> list[NDArray[np.float64]]:
        """Return the sum of each text's token vectors, which has the same direction as their mean."""
        distinct_texts = list(dict.fromkeys(texts))
        # Only windows of equal length share a batch: padding would make a vector depend on the other texts in it.
        windows_by_length = defaultdict(list)
        encodings = self._tokenizer.encode_batch(distinct_texts, padding=None, truncation=None)
        for text, encoding in zip(distinct_texts, encodings, strict=True):
            start_id, *token_ids, end_id = encoding.ids
            for start in range(0, len(token_ids) or 1, WINDOW_TOKEN_COUNT - 2):
                window = [start_id, *token_ids[start : start + WINDOW_TOKEN_COUNT - 2], end_id]
                windows_by_length[len(window)].append((text, window))
        sums: dict[str, NDArray[np.float64]] = {}
        for windows in windows_by_length.values():
            for start in range(0, len(windows), BATCH_SIZE):
                window_texts, ids = zip(*windows[start : start + BATCH_SIZE], strict=True)
                for text, vector in zip(window_texts, self._sum_token_vectors(np.array(ids, np.int64)), strict=True):
                    sums[text] = sums.get(text, 0.0) + vector
        return [sums[text] for text in texts]

    def _sum_token_vectors(self, ids: NDArray[np.int64]) -> NDArray[np.float64]:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {node.name: inputs[node.name] for node in self._session.get_inputs()})[0]
        return np.asarray(tokens.sum(axis=1, dtype=np.float64))


@functools.lru_cache(2)
def load_local_model(name: str) -> LocalModel:
    """Load `onnx/model.onnx` and `tokenizer.json` from a directory or a Hugging Face repository."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import hf_hub_download

        directory = Path(name).expanduser()
        file_names = ("onnx/model.onnx", "tokenizer.json")
        return LocalModel(
            *(
                directory / file_name if directory.is_dir() else Path(hf_hub_download(name, file_name))
                for file_name in file_names
            )
        )
    except ImportError as error:
        raise ConfigurationError(
            f"A local embedding model needs {error.name}. Install evalkit with its embeddings extra, or name an "
            'endpoint\'s model, such as model="openai/text-embedding-3-small".'
        ) from None
    except Exception as error:  # The hub, the tokenizer and the runtime share no narrower type.
        raise ConfigurationError(
            f'Could not load the embedding model "{name}", which must be a directory or a Hugging Face repository '
            f"that contains onnx/model.onnx and tokenizer.json: {error}"
        ) from None
