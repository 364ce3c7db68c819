"""How to train. A field left at None is chosen from the data and the hardware."""

from dataclasses import dataclass
from typing import Literal

from jaxseg.config.limits import bounded

Loss = Literal["cross_entropy", "binary_cross_entropy", "dice", "focal"]


@dataclass(kw_only=True, slots=True)
class TrainConfig:
    steps: int | None = bounded(None, 1, 100_000_000)
    """Optimiser updates. Wins over `epochs`."""
    epochs: float | None = bounded(None, above=0)
    batch_size: int | None = bounded(None, 1)
    """Examples in one step, over all devices."""
    least_batch_size: int | None = bounded(None, 1)
    """With no `batch_size`, take the first size from this one up that the devices can share."""
    crop: int | None = bounded(None, 16, 16384)
    """The side of the square that the model trains on, at the working resolution."""

    loss: tuple[Loss, ...] = ("cross_entropy", "dice")
    """The terms to add up."""
    class_weights: tuple[float, ...] | Literal["auto", "balanced", "equal"] = bounded("auto", 0)
    """One for each class. `balanced` weighs a class by the inverse square root of its share."""
    label_smoothing: float = bounded(0.0, 0, 1)
    focal_gamma: float = bounded(2.0, 0)
    outlier_weight: float = bounded(0.5, 0)
    """Of the loss on the objects that `augment.outliers` pastes."""

    optimizer: Literal["adam", "adamw", "radam", "sgd"] = "adam"
    learning_rate: float | None = bounded(None, above=0)
    """The peak. By default, the longer the run, the lower it is."""
    encoder_rate: float | None = bounded(None, 0)
    """The encoder's learning rate as a share of `learning_rate`."""
    weight_decay: float | None = bounded(None, 0)
    """Of kernels only. By default 0.01 with `adamw` and 0 otherwise."""
    momentum: float = bounded(0.9, 0, 1)
    """Of `sgd`."""
    schedule: Literal["cosine", "step", "polynomial", "constant"] = "cosine"
    warmup: float = bounded(0.05, 0, 1)
    """The share of the steps over which the rate first rises from zero."""
    decay_epochs: float = bounded(2.0, above=0)
    """The `step` schedule multiplies the rate by `decay_factor` this often."""
    decay_factor: float = bounded(0.8, above=0, most=1)
    decay_power: float = bounded(0.9, above=0)
    """Of the `polynomial` schedule."""

    average_decay: float = bounded(0.0, 0, 1)
    """Above 0, the run's model is a moving average of the weights with this decay."""
    accumulate: int = bounded(1, 1)
    """Cut each batch into this many parts and add their gradients, to save memory."""
    freeze_batch_norm: bool = False
    """Keep loaded batch-norm statistics: the encoder's, or all of them with `init_from`."""
    remat: bool = False
    """Compute activations again in the backward pass, to save memory."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on accelerators that have it, and otherwise float32."""
    height_shards: int = bounded(1, 1)
    """Split each image's height over this many devices."""
    init_from: str | None = None
    """A run to fine-tune. Classes that it shares by name keep their weights."""
    patience: int | None = bounded(None, 1)
    """Stop after this many validations with no better mIoU."""

    log_every: int = bounded(10, 1)
    checkpoint_every: int | None = bounded(None, 1)
    """Steps between checkpoints. Every validation also saves one."""
    validate_every: int | None = bounded(None, 1)
    device_data_gb: float | None = bounded(None, 0)
    """A training set up to this size stays on the devices; a larger one streams."""


@dataclass(kw_only=True, slots=True)
class AugmentConfig:
    scale: tuple[float, float] = bounded((0.6, 1.6), above=0)
    """A window of `crop` times a factor from this range is resampled to `crop`."""
    horizontal_flip: bool = True
    vertical_flip: bool | None = None
    """By default on for rasters, which have no sky, and off for 8-bit photos."""
    rotation: float = bounded(0.0, 0, 180)
    """The largest turn, in degrees."""
    shift: float = bounded(0.0, 0, 1)
    """How far a window may move past the frame's edge, as a share of its side."""
    colour: tuple[float, float, float, float] | None = bounded(None, 0, 1)
    """Jitter of brightness, contrast, saturation and hue. By default mild, and for photos only."""
    copy_paste: float = bounded(0.0, 0, 1)
    """The chance that an example gets some classes' pixels from its neighbour in the batch."""
    outliers: str | None = None
    """Paste foreign objects, which the model learns to doubt: `shapes`, or a folder of pictures."""
    outlier_chance: float = bounded(0.5, 0, 1)
    """The chance that an example gets one."""
    outlier_size: tuple[float, float] = bounded((0.1, 0.6), above=0)
    """The range of an outlier's longer side, as a share of the crop's."""


@dataclass(kw_only=True, slots=True)
class EvaluateConfig:
    """The evaluation that ends a training run."""

    tta: str = "none"
    anomaly: tuple[str, ...] = ()
    """Anomaly scores to report. By default `max_logit`, where the data has anomalies."""
