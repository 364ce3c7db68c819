"""Images of any size in; masks, probabilities and anomaly maps of the same size out."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from etils import epath
from flax import nnx
from jaxtyping import Float, Int16, Num

from jaxseg import anomaly, data, models, sharding
from jaxseg.data import IGNORE, Example, Schema
from jaxseg.data.formats.arrays import pixels_from
from jaxseg.data.pixels import Layout
from jaxseg.errors import UserError
from jaxseg.inference import canvas, pipeline
from jaxseg.inference.network import Member, Plan, forward
from jaxseg.inference.outputs import file_ids
from jaxseg.inference.views import views_of
from jaxseg.ops.runtime import start_runtime
from jaxseg.runs import open_runs

Result = TypeVar("Result")

_ACCELERATOR_BATCH_PIXELS = 16 * 512 * 512


@dataclass(frozen=True)
class Prediction:
    mask: Int16[np.ndarray, "height width"]
    """Indices into the schema's classes, and `IGNORE` where the image has no data."""
    scores: dict[str, Float[np.ndarray, "height width"]]
    """Anomaly maps by name, NaN where the image has no data."""
    probabilities: Float[np.ndarray, "height width classes"] | None = None


class _Input(NamedTuple):
    number: int
    example: Example
    working_size: canvas.Size
    padded: Num[np.ndarray, "rows columns bands"]


class Predictor:
    """One model or an ensemble, on this host's devices. `jaxseg.load` makes one from runs."""

    def __init__(
        self,
        members: Sequence[tuple[nnx.Module, Schema]],
        *,
        tta: str = "none",
        usual_sizes: Collection[canvas.Size] = (),
    ) -> None:
        self.schema = members[0][1]
        self._views, self._usual_sizes = views_of(tta), usual_sizes
        self._mesh = sharding.make_mesh(local=True)
        graphs, numbers = [], []
        for model, schema in members:
            graph, state = nnx.split(models.fold_batch_norm(model))
            graphs.append(graph)
            numbers.append(Member(state, np.float32(schema.mean), np.float32(schema.std)))
        self._graphs = tuple(graphs)
        self._members = jax.device_put(numbers, sharding.replicated(self._mesh))

    def __call__(self, images: Any) -> Any:
        """Masks as `predict` writes them: for one image, an array of images, or a list of them.

        An image is a file's path, or an array [height, width, bands] of values as a file stores.
        """
        is_list = isinstance(images, list | tuple)
        is_batch = not is_list and np.ndim(images) == 4
        examples = [self._example(image) for image in (images if is_list or is_batch else [images])]
        found = dict(self.map(examples, lambda number, _, it: (number, it.mask)))
        masks = [file_ids(found[number], self.schema) for number in range(len(examples))]
        return masks if is_list else np.stack(masks) if is_batch else masks[0]

    def predict(
        self, image: Any, *, anomaly: Sequence[str] = (), probabilities: bool = False
    ) -> Prediction:
        """One image's mask, with the named anomaly maps and the class probabilities on request."""
        examples = [self._example(image)]
        [prediction] = self.map(
            examples, lambda *done: done[2], scores=anomaly, probabilities=probabilities
        )
        return prediction

    def map(
        self,
        examples: Sequence[Example] | data.Split,
        finish: Callable[[int, Example, Prediction], Result],
        *,
        indices: Sequence[int] | None = None,
        scores: Sequence[str] = (),
        probabilities: bool = False,
        on_unreadable: Callable[[UserError], None] | None = None,
    ) -> Iterator[Result]:
        """Yields `finish(index, example, prediction)`, called in threads, in no fixed order."""
        indices = range(len(examples)) if indices is None else indices
        scores = anomaly.check_names(scores)

        def read(number: int) -> _Input | UserError:
            try:
                return self._prepare(number, examples[number])
            except UserError as error:
                return error

        def readable() -> Iterator[_Input]:
            for item in pipeline.read_ahead(read, indices):
                if isinstance(item, _Input):
                    yield item
                elif on_unreadable:
                    on_unreadable(item)
                else:
                    raise item

        def complete(item: _Input, maps: Callable[[], dict], row: int) -> Result:
            own = {name: values[row] for name, values in maps().items()}
            return finish(item.number, item.example, _restore(item, own, scores, probabilities))

        def jobs() -> Iterator[Callable[[], Result]]:
            for batch in pipeline.grouped(readable(), _kind, batch_size):
                # A mask is resized as probabilities, so that its edges stay smooth.
                is_resized = _kind(batch[0])[1]
                plan = Plan(
                    self._graphs, self._views, not is_resized, probabilities or is_resized, scores
                )
                maps = self._launch([item.padded for item in batch], batch_size(batch[0]), plan)
                for row, item in enumerate(batch):
                    yield functools.partial(complete, item, maps, row)

        batch_size = functools.partial(self._batch_size, images=len(indices))
        return pipeline.work_behind(
            jobs(), 32 * self._mesh.size if sharding.on_accelerator() else 4
        )

    def _example(self, image: Any) -> Example:
        if isinstance(image, Example):
            return image
        if isinstance(image, epath.PathLikeCls):
            return data.read_image(image, self.schema)
        layout = Layout(self.schema.bands, self.schema.dtype)
        pixels = pixels_from(np.asarray(image), layout, "The image")
        return Example("image", pixels.values, valid=pixels.valid)

    def _prepare(self, number: int, example: Example) -> _Input:
        image = example.image
        if example.valid is not None:
            fill = np.array(self.schema.mean).astype(image.dtype)
            image = np.where(example.valid[..., None], image, fill)
        size = data.working_size(image.shape[:2], self.schema.resize)
        shape = canvas.canvas_size(size, self._usual_sizes)
        return _Input(number, example, size, canvas.pad(data.resize_image(image, size), shape))

    def _batch_size(self, item: _Input, images: int) -> int:
        """A CPU is fastest with one image at a time, which stays in its cache."""
        if not sharding.on_accelerator():
            return self._mesh.size
        pixels = item.padded.shape[0] * item.padded.shape[1] * len(self._views)
        needed = 1 << ((images - 1) // self._mesh.size).bit_length()
        return self._mesh.size * min(max(_ACCELERATOR_BATCH_PIXELS // pixels, 1), needed)

    def _launch(self, images: list[np.ndarray], size: int, plan: Plan) -> Callable[[], dict]:
        """Starts the network, and returns a function that waits for its maps."""
        batch = np.stack(images + images[-1:] * (size - len(images)))
        maps = forward(
            self._members, jax.device_put(batch, sharding.by_batch(self._mesh)), plan=plan
        )
        return functools.partial(jax.device_get, jax.copy_to_host_async(maps))


def _kind(item: _Input) -> tuple[tuple[int, ...], bool]:
    return item.padded.shape, item.working_size != item.example.image.shape[:2]


def _restore(
    item: _Input, maps: dict[str, np.ndarray], scores: Sequence[str], probabilities: bool
) -> Prediction:
    """Cuts the padding off one image's maps, and brings them to the image's own size."""
    size, (height, width) = item.example.image.shape[:2], item.working_size
    maps = {name: values[..., :height, :width] for name, values in maps.items()}
    if "mask" in maps:
        mask = maps["mask"].astype(np.int16)
    else:
        mask = canvas.likeliest(maps["probabilities"], size)
    found = {name: canvas.resized(maps[name], size) for name in scores}
    if (valid := item.example.valid) is not None:
        mask[~valid] = IGNORE
        found = {name: np.where(valid, score, np.nan) for name, score in found.items()}
    if not probabilities:
        return Prediction(mask, found)
    planes = [canvas.resized(plane, size) for plane in maps["probabilities"]]
    return Prediction(mask, found, np.stack(planes, axis=-1))


def load(*runs: epath.PathLike, tta: str = "none", model: nnx.Module | None = None) -> Predictor:
    """The best checkpoint of one run, or of several as an ensemble.

    `model` is needed for a run that trained a module of your own.
    """
    views_of(tta)
    start_runtime()
    opened = open_runs(*runs)
    first = opened[0]
    for run in opened[1:]:
        for field in ("classes", "bands", "dtype", "resize"):
            ours, theirs = getattr(first.schema, field), getattr(run.schema, field)
            if ours != theirs:
                raise UserError(
                    f"{first.path} and {run.path} cannot be an ensemble. "
                    f"They differ in {field}: {ours} and {theirs}."
                )
    members = [
        (run.load_model(model, sharding.compute_type(run.config.train.precision)), run.schema)
        for run in opened
    ]
    return Predictor(members, tta=tta, usual_sizes=first.usual_sizes)
