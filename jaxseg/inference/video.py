"""Video to video: each frame tinted by class, and a heat map for each anomaly score."""

import contextlib
import functools
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping

import cv2
import numpy as np
from etils import epath
from tqdm import tqdm

from jaxseg.data import Example, pictures
from jaxseg.data.pictures import Picture
from jaxseg.data.problems import FileError
from jaxseg.errors import UserError
from jaxseg.files import is_remote
from jaxseg.inference.finishing import Prediction
from jaxseg.inference.predictor import Predictor
from jaxseg.inference.products import Products

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")

Painter = Callable[[Example, Prediction], Picture]

_USUAL_FRAME_RATE = 25

logger = logging.getLogger(__name__)


def painters(name: str, products: Products) -> dict[str, Painter]:
    """By the path of each video in the output folder."""
    found: dict[str, Painter] = {
        f"overlays_{score}/{name}.mp4": functools.partial(_heat_map, score)
        for score in products.request.scorer.names
    }
    return found | {f"{name}.mp4": lambda frame, it: products.overlay(frame.image, it.mask)}


def _heat_map(score: str, frame: Example, prediction: Prediction) -> Picture:
    return pictures.heat_map(prediction.scores[score])


def convert(
    source: str, files: Mapping[str, Painter], predictor: Predictor, products: Products
) -> None:
    def paint(_: int, frame: Example, prediction: Prediction) -> list[np.ndarray]:
        return [_to_frame(painter(frame, prediction)) for painter in files.values()]

    with contextlib.ExitStack() as stack:
        capture = stack.enter_context(_opened(source))
        rate, expected = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        rate = rate if 0 < rate < math.inf else _USUAL_FRAME_RATE
        request = products.request._replace(probabilities=False)
        painted = predictor.stream(_frames(capture), paint, request, name=source)
        writers: list[cv2.VideoWriter] = []
        count = 0
        for frames in tqdm(painted, source, max(expected, 0), unit="frame", leave=False):
            size = frames[0].shape[1::-1]
            writers = writers or [stack.enter_context(_writer(it, rate, size)) for it in files]
            for writer, frame in zip(writers, frames, strict=True):
                writer.write(frame)
            count += 1
    if not count:
        raise FileError(source, "is unreadable as a video: it has no frames.")
    # Some containers only estimate their length.
    if count < 0.9 * expected:
        logger.warning("%s ends after %d of its %d frames.", source, count, expected)


@contextlib.contextmanager
def _opened(file: str) -> Iterator[cv2.VideoCapture]:
    with tempfile.NamedTemporaryFile() as copy:
        if is_remote(file):
            epath.Path(file).copy(copy.name, overwrite=True)
        capture = cv2.VideoCapture(
            copy.name if is_remote(file) else os.path.abspath(file), cv2.CAP_FFMPEG
        )
        try:
            if not capture.isOpened():
                raise FileError(file, "is unreadable as a video.")
            yield capture
        finally:
            capture.release()


@contextlib.contextmanager
def _writer(file: str, rate: float, size: tuple[int, ...]) -> Iterator[cv2.VideoWriter]:
    # OpenCV's wheels have no H.264 encoder.
    writer = cv2.VideoWriter(file, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
    try:
        if not writer.isOpened():
            raise UserError(
                f"OpenCV cannot write {size[0]}×{size[1]} video at {rate:g} frames a second."
            )
        yield writer
    finally:
        writer.release()


def _frames(capture: cv2.VideoCapture) -> Iterator[Picture]:
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def _to_frame(picture: Picture) -> np.ndarray:
    """MPEG-4 needs even sides, and OpenCV would drop the odd row."""
    height, width, _ = picture.shape
    even = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(even, cv2.COLOR_RGB2BGR)
