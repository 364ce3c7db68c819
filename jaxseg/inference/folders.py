"""Prediction from files to files."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from etils import epath
from flax import nnx
from tqdm import tqdm

from jaxseg import anomaly as anomalies
from jaxseg import data, sharding
from jaxseg.data import pictures
from jaxseg.errors import UserError
from jaxseg.files import write_json
from jaxseg.inference import outputs
from jaxseg.inference.predictor import Prediction, load

_MARKER = ".jaxseg-predictions.json"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Written:
    images: int
    unreadable: list[str]
    """A message for each input that has no mask."""


def predict(
    *runs: epath.PathLike,
    input: epath.PathLike,
    out: epath.PathLike,
    tta: str = "none",
    anomaly: str | Sequence[str] = (),
    overlays: bool = True,
    model: nnx.Module | None = None,
) -> Written:
    """Writes a mask, an overlay and each requested anomaly map for an image or a folder of them."""
    scores, out = anomalies.check_names(anomaly), epath.Path(out)
    predictor = load(*runs, tta=tta, model=model)
    schema = predictor.schema
    images = data.find_images(input, schema)
    masks = [
        out / (name + (".tif" if paths[0].lower().endswith((".tif", ".tiff")) else ".png"))
        for name, paths in zip(images.names, images.paths, strict=True)
    ]
    sharding.on_leader(lambda: _claim(out, masks, images.paths))
    colours = pictures.palette(schema)

    def write(index: int, example: data.Example, prediction: Prediction) -> None:
        for place, (name, score) in enumerate(prediction.scores.items()):
            folder = outputs.ANOMALY_FOLDER + f"_{name}" * (place > 0)
            outputs.write_score(out / folder / f"{example.name}.tif", score, name)
            if overlays:
                outputs.write_photo(
                    out / f"overlays_{name}/{example.name}.jpg", pictures.heat_map(score)
                )
        if overlays:
            shown = pictures.preview(example.image, schema.bands)
            overlay = pictures.overlay(shown, prediction.mask, colours)
            outputs.write_photo(out / "overlays" / f"{example.name}.jpg", overlay)
        outputs.write_prediction(masks[index], prediction.mask, schema)

    unreadable: list[UserError] = []
    host, hosts = sharding.host_share()
    mine = range(host, len(images), hosts)
    done = predictor.map(
        images, write, indices=mine, scores=scores, on_unreadable=unreadable.append
    )
    for _ in tqdm(done, "predict", len(mine), disable=host > 0, unit="image"):
        pass
    gathered = sharding.gather_bytes(json.dumps(list(map(str, unreadable))).encode())
    messages = [message for content in gathered for message in json.loads(content)]
    return Written(len(images) - len(messages), messages)


def _claim(out: epath.Path, masks: Sequence[epath.Path], inputs: Sequence[Sequence[str]]) -> None:
    """Only earlier predictions may be replaced: never an input, and never a label."""
    sources = {epath.Path(path).resolve() for paths in inputs for path in paths}
    is_ours = (out / _MARKER).exists()
    for mask in masks:
        if mask.resolve() in sources or (not is_ours and mask.exists()):
            raise UserError(f"{mask} exists and is no earlier prediction. Pass another --out.")
    write_json(out / _MARKER, {"format_version": 1})
