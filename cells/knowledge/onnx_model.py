"""A program that embeds with an ONNX model. Each line in and out is a JSON object.

| in | out |
|---|---|
| `{model}`, once | any number of `{progress}`, then `{ready}` with a digest of the weights |
| `{id, texts}` | `{id, vectors}` |

It ends after an `{error}`.
"""

import hashlib
import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

WEIGHTS = ("onnx/model.onnx", "model.onnx")
POOLING = "1_Pooling/config.json"
MAX_TOKENS = 512


def main() -> None:
    try:
        model = _Model(_folder(json.loads(sys.stdin.readline())["model"]))
        _say(ready=model.digest)
        for line in sys.stdin:
            request = json.loads(line)
            _say(id=request["id"], vectors=[model.embed(text) for text in request["texts"]])
    except Exception as error:
        _say(error=" ".join(str(error).split()) or type(error).__name__)


class _Model:
    def __init__(self, folder: Path) -> None:
        weights = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
        if weights is None or not (folder / "tokenizer.json").is_file():
            raise ValueError(f"it needs tokenizer.json, and {' or '.join(WEIGHTS)}")
        with weights.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._tokenizer = import_module("tokenizers").Tokenizer.from_file(
            str(folder / "tokenizer.json")
        )
        self._tokenizer.no_padding()
        most = _settings(folder / "tokenizer_config.json").get("model_max_length", MAX_TOKENS)
        self._tokenizer.enable_truncation(int(min(most, MAX_TOKENS)))
        self._first_token = _settings(folder / POOLING).get("pooling_mode_cls_token")
        onnx = import_module("onnxruntime")
        options = onnx.SessionOptions()
        # The other half of the cores is for the daemon and its other children.
        options.intra_op_num_threads = max(1, len(os.sched_getaffinity(0)) // 2)
        self._session = onnx.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def embed(self, text: str) -> Any:
        """One text at a time: on a CPU, padding a batch costs more than batching saves."""
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        inputs = {wanted.name: given[wanted.name] for wanted in self._session.get_inputs()}
        output = self._session.run(None, inputs)[0][0]
        if output.ndim == 2:
            output = output[0] if self._first_token else output.mean(axis=0)
        return output.tolist()


def _folder(model: str) -> Path:
    if os.path.isabs(model):
        return Path(model)
    hub = import_module("huggingface_hub")

    class Progress(import_module("huggingface_hub.utils").tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **keys: Any) -> None:
            self._done, self._size = keys.get("initial", 0), keys.get("total")
            super().__init__(*args, **keys | {"disable": True})

        def update(self, count: float = 1) -> None:
            before, self._done = self._done, self._done + count
            if self._size and self._done // 1e6 > before // 1e6:
                _say(progress=f"{self._done // 1e6:.0f} of {self._size / 1e6:.0f} MB")

    # A model that is here needs no network, and does not change under the stored vectors.
    for name in WEIGHTS:
        if isinstance(path := hub.try_to_load_from_cache(model, name), str):
            return Path(path.removesuffix(name))
    files = hub.list_repo_files(model)
    if not (weights := next((name for name in WEIGHTS if name in files), None)):
        raise ValueError(f"it has no {' or '.join(WEIGHTS)}; choose an ONNX export of it")
    # The weights come last, because they mark the download as complete.
    for name in ("tokenizer.json", "tokenizer_config.json", POOLING, f"{weights}_data", weights):
        if name in files:
            path = hub.hf_hub_download(model, name, tqdm_class=Progress)
    return Path(path.removesuffix(weights))


def _settings(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _say(**frame: object) -> None:
    print(json.dumps(frame), flush=True)
