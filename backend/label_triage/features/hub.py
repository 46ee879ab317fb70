"""Locates, loads and runs pretrained models."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from label_triage.features.encoder import Matrix, ModelUnavailableError

HUB_TIMEOUT_SECONDS = 5  # for the first response of the Hugging Face Hub; after it the model counts as unavailable


class LazyModel[T]:
    """A model that is loaded once, by the first thread that calls `get`. A failure to load is cached too."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._result: T | ModelUnavailableError | None = None

    def get(self) -> T:
        """Return the model, or raise ModelUnavailableError."""
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._load()
                except ModelUnavailableError as error:
                    self._result = error
        if isinstance(self._result, ModelUnavailableError):
            raise ModelUnavailableError(*self._result.args)
        return self._result


def resolve_model_file(model: str, filenames: Sequence[str]) -> Path:
    """Return the local path of the first of `filenames` in `model`, a directory or Hub repository, or raise OSError."""
    if (directory := Path(model).expanduser()).is_dir():
        path = next((directory / filename for filename in filenames if (directory / filename).is_file()), None)
    else:
        path = _download_from_hub(model, filenames)
    if path is None:
        raise FileNotFoundError(f"it has no {' or '.join(filenames)}")
    return path


def _download_from_hub(model: str, filenames: Sequence[str]) -> Path | None:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    try:
        for filename in filenames:
            if isinstance(cached_path := try_to_load_from_cache(model, filename), str):
                return Path(cached_path)
        for filename in filenames:
            try:
                # hf_hub_download retries for a long time without network access, so probe with one request first.
                get_hf_file_metadata(hf_hub_url(model, filename), timeout=HUB_TIMEOUT_SECONDS)
            except errors.HfHubHTTPError:
                continue
            return Path(hf_hub_download(model, filename))
    except Exception as error:  # huggingface_hub propagates the exceptions of whichever HTTP library it uses
        raise OSError(f"it is not a directory, and the Hub download failed: {type(error).__name__}") from error
    return None


def load_weights(path: Path, model_type: str) -> dict[str, Matrix]:
    """Return a safetensors checkpoint's tensors in single precision, under the base model's names.

    A checkpoint with a task head prefixes them with `model_type`, and one converted from TensorFlow calls a
    LayerNorm's parameters gamma and beta.
    """
    from safetensors.numpy import load_file

    weights = {}
    for name, tensor in load_file(path).items():
        base_name = name.removeprefix(f"{model_type}.").replace(".gamma", ".weight").replace(".beta", ".bias")
        weights[base_name] = tensor.astype(np.float32, copy=False)
    return weights


def create_session(model: Path | bytes) -> Any:
    """Return a single-threaded ONNX Runtime session. One thread per content scales better than intra-op threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
