"""Finding pretrained weights, and loading them into an encoder for any bands."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxseg.errors import UserError, unknown
from jaxseg.models.arrays import variables
from jaxseg.models.catalogue import ENCODERS, NON_COMMERCIAL, Weights
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.renaming import closest, rename, transformers_names
from jaxseg.models.torch_weights import WEIGHT_FILES, load_torch, read_tensors

RGB = ("red", "green", "blue")
_OR_NONE = "or start from random weights with --config.model.weights=none"
_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+")
_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_NOT_ENCODER = re.compile(r"^(fc|head|classifier|decode_head|conv_head|bn2|norm)\.|mask_token")


def pretrained(encoder: str, weights: str | None = "auto") -> Weights | None:
    """Describes the weights that `encoder` would start from; None for a random start.

    Only weights from outside the catalogue cause a download, and only of their description.
    """
    if weights in (None, "none"):
        return None
    if encoder not in ENCODERS:
        if encoder != "custom":
            raise unknown("model.encoder", encoder, ENCODERS)
        if weights != "auto":
            raise UserError("model.weights cannot fill your own encoder: load it before you build.")
        return None
    default = ENCODERS[encoder].weights
    if weights == "auto" and default and default.licence == NON_COMMERCIAL:
        raise UserError(
            f"{encoder}'s weights are under the {default.licence}. Accept that with "
            f"--config.model.weights={default.source}, {_OR_NONE}."
        )
    if weights == "auto" or (default and weights == default.source):
        return default
    return _describe(str(weights), default or Weights(""))


def load_pretrained(module: Encoder, encoder: str, source: str, bands: Sequence[str]) -> None:
    """Fills `module`, the catalogue's `encoder`, from timm, torchvision or transformers weights."""
    path = _find(source, *WEIGHT_FILES)
    if path is None:
        raise UserError(f"{source} holds no {' or '.join(WEIGHT_FILES)}. Name others, {_OR_NONE}.")
    tensors = {re.sub(r"^(state_dict|model)\.", "", k): v for k, v in read_tensors(path).items()}
    paths = variables(module)
    names = closest([rename(paths), *transformers_names(encoder, paths)], tensors)
    wanted = {name for parts in names.values() for name in parts}
    tensors = {k: v for k, v in tensors.items() if k in wanted or not _NOT_ENCODER.search(k)}
    (first,) = names[f"{module.first_conv}.weight"]
    if first in tensors and tensors[first].shape[1:2] == (3,):
        tensors[first] = adapt_filters(tensors[first].astype(np.float32), bands)
    load_torch(module, tensors, names, f"{source}, as {encoder},")


def adapt_filters(filters: np.ndarray, bands: Sequence[str]) -> np.ndarray:
    """Spreads RGB filters (outputs, 3, rows, columns) over `bands`, at the same total strength.

    Named colours keep their own filters and other bands take the mean filter. Without all three
    names, the filters repeat in order, as in timm.
    """
    mean = filters.mean(1)
    if set(RGB) <= set(bands):
        chosen = [filters[:, RGB.index(band)] if band in RGB else mean for band in bands]
    else:
        chosen = [filters[:, i % 3] for i in range(len(bands))] if len(bands) > 1 else [mean]
    return np.stack(chosen, 1) * (3 / len(bands))


def read_description(source: str, name: str) -> dict[str, Any]:
    """The JSON file `name` that lies beside the weights, or nothing."""
    path = _find(source, name)
    try:
        return {**json.loads(path.read_bytes())} if path else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}.") from error


def _describe(source: str, default: Weights) -> Weights:
    timm = read_description(source, "config.json").get("pretrained_cfg", {})
    processor = {} if timm else read_description(source, "preprocessor_config.json")
    return Weights(
        source,
        timm.get("license", f"see {source}"),
        tuple(timm.get("mean") or processor.get("image_mean") or default.mean),
        tuple(timm.get("std") or processor.get("image_std") or default.std),
    )


def _find(source: str, *names: str) -> epath.Path | None:
    """The first of `names` that the source has. A source that is a file is itself the weights."""
    path = epath.Path(source).expanduser()
    if not path.exists():
        if _HUB_NAME.fullmatch(source) and path.suffix not in _FILE_SUFFIXES:
            return _download(source, names)
        raise UserError(
            f"model.weights: {source} is neither a file nor a hub name such as "
            f"timm/resnet18.a1_in1k. Correct it, {_OR_NONE}."
        )
    if not path.is_dir() and names == WEIGHT_FILES:
        return path
    # A lone file may share its folder with the description of something else.
    if not path.is_dir() and path.name not in WEIGHT_FILES:
        return None
    folder = path if path.is_dir() else path.parent
    return next((folder / name for name in names if (folder / name).exists()), None)


def _download(repository: str, names: Sequence[str]) -> epath.Path | None:
    import huggingface_hub as hub

    # The cache comes first, so that a second start waits for no network.
    cached = {name: hub.try_to_load_from_cache(repository, name) for name in names}
    for name, path in cached.items():
        try:
            if path is None:
                return epath.Path(hub.hf_hub_download(repository, name))
        except hub.errors.RemoteEntryNotFoundError:
            continue
        except Exception as error:  # The hub's errors share no base with its HTTP client's.
            raise UserError(
                f"Cannot download {repository} from the Hugging Face hub ({type(error).__name__}). "
                f"Give a local file as --config.model.weights, {_OR_NONE}."
            ) from error
        if isinstance(path, str):
            return epath.Path(path)
    return None
