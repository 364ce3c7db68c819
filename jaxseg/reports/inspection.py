"""`jaxseg inspect`: a data set's facts and faults, with a contact sheet of overlays."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from etils import epath

from jaxseg.config import DataConfig
from jaxseg.data import resize_image, resize_mask, working_size
from jaxseg.data.inspection import Inspection, inspect_data
from jaxseg.data.parallel import in_threads
from jaxseg.data.pictures import Picture, distinct_colours, overlay, preview
from jaxseg.reports.page import write_page

_THUMBNAIL_SIDE = 360
_MOST_PROBLEMS = 500


def inspect(
    path: epath.PathLike | None = None,
    *,
    config: DataConfig | None = None,
    source: Any = None,
    sheet: epath.PathLike | None = None,
) -> Inspection:
    """Reads every file of the data set at `path`, or of a Python `source`, and names each fault.

    `sheet` is where to write the contact sheet, a self-contained HTML page.
    """
    config = config or DataConfig()
    config = replace(config, path=os.fspath(path)) if path else config
    inspection = inspect_data(config, source)
    if sheet is not None:
        write_contact_sheet(inspection, config.path or "Data", sheet)
    return inspection


def write_contact_sheet(inspection: Inspection, title: str, path: epath.PathLike) -> None:
    own = inspection.labels.colours if inspection.labels else ()
    colours = np.array(own, np.uint8) if own else distinct_colours(max(1, len(inspection.classes)))

    def tile(index: int) -> tuple[str, Picture]:
        example = inspection.samples[index]
        assert example.mask is not None
        size = working_size(example.mask.shape, _THUMBNAIL_SIDE)
        picture = preview(resize_image(example.image, size), inspection.bands)
        return example.name, overlay(picture, resize_mask(example.mask, size), colours)

    tiles = list(in_threads(tile, range(len(inspection.samples)), "Drawing"))
    total = max(1, sum(inspection.classes.values()))
    classes = [
        (name, count, count / total, bytes(colour).hex())
        for (name, count), colour in zip(inspection.classes.items(), colours, strict=False)
    ]
    problems = inspection.problems[:_MOST_PROBLEMS]
    write_page(
        path,
        "inspection.html",
        title=title,
        data=inspection,
        classes=classes,
        tiles=tiles,
        problems=problems,
    )
