"""Networks from a model hub or a folder, and their twins with random weights."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dragonfly_env import InputError
from dragonfly_env.codes.image_models import TorchModel

_EXTRA = "Install the extra: pip install 'dragonfly-env[encoders]'."
_FILES = ["*config.json", "model*.safetensors", "model.safetensors.index.json"]


def load_network(name: str) -> Any:
    """The model of transformers or timm with this id or in this folder, on a GPU if there is one.

    Only JSON and safetensors files are read, so none of the model's own code or pickles run.
    """
    try:
        import torch
        from transformers import AutoModel
    except ImportError as error:
        raise InputError(f"loading it needs torch and transformers. {_EXTRA}") from error

    folder = _folder_of(name)
    try:
        with _quiet_transformers():
            network, report = AutoModel.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
    except ImportError as error:
        raise InputError(f"{_first_sentence(error)} {_EXTRA}") from error
    except Exception as error:  # A damaged or foreign file may raise anything.
        if "auto_map" in _json_in(folder / "config.json"):
            raise InputError(
                "it needs code of its own, which is never run from a hub. If you trust that code, "
                "load the model in a file of yours, and give it as module:name."
            ) from error
        raise InputError(f"transformers can't load it: {_first_sentence(error)}") from error
    # A classifier's checkpoint has no pooler, which comes after the map.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"its weights lack {len(missing)} of a {type(network).__name__}'s, such as "
            f"{missing[0]}. Load it with its own class in a file of yours, and give module:name."
        )
    return network.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def random_twin(model: TorchModel, seed: int) -> TorchModel | None:
    """The same network as it would be before training, or None if it has no weights."""
    import torch

    if next(model.module.parameters(), None) is None:
        return None
    twin = copy.deepcopy(model)
    device = next(twin.module.parameters()).device
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        _initialize(twin.module.cpu())
        # Weights that no layer knows how to draw anew, such as position embeddings, are shuffled.
        for new, old in zip(twin.module.parameters(), model.module.parameters(), strict=True):
            if torch.equal(new, old.cpu()):
                new.copy_(new.flatten()[torch.randperm(new.numel())].reshape(new.shape))
    twin.module.to(device)
    return twin


def _initialize(module: Any) -> None:
    if hasattr(module, "from_pretrained") and hasattr(module, "config_class"):
        module.load_state_dict(type(module)(module.config).state_dict())
        return
    for child in module.children():
        _initialize(child)
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()


def _folder_of(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if not (folder := Path(name).expanduser()).is_dir():
        try:
            folder = Path(snapshot_download(name, allow_patterns=_FILES))
        except Exception as error:  # The hub's client raises those of its HTTP library too.
            raise InputError(
                f"it is no folder, and the model hub didn't give it: {_first_sentence(error)}"
            ) from error
    # transformers would follow either file's pointer to weights in any format.
    shards = _json_in(folder / "model.safetensors.index.json").get("weight_map")
    whole = _json_in(folder / "config.json").get("transformers_weights") or "model.safetensors"
    files = [whole, *shards.values()] if isinstance(shards, dict) else [whole]
    are_safe = all(str(file).endswith(".safetensors") for file in files)
    if not (are_safe and any(folder.glob("model*.safetensors"))):
        raise InputError(
            "its weights aren't in model.safetensors, and other formats are pickles, which can run "
            "code. If you trust them, load the model in a file of yours, and give module:name."
        )
    return folder


def _json_in(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _first_sentence(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".") + "."


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the report of a classifier's unused head. Missing weights are checked for instead."""
    from transformers import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
