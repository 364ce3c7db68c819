"""jaxseg.json: what an exported model needs beside its weights."""

import dataclasses
from typing import Any

from jaxseg.data import Schema
from jaxseg.errors import UserError
from jaxseg.models.weights import read_description
from jaxseg.runs import Run

NAME = "jaxseg.json"
FORMAT_VERSION = 1
_USAGE = (
    "Input: float32 (batch, bands, height, width), as (stored pixel value - mean) / std, with the "
    "longer side scaled to `resize` if that is set. Output: logits (batch, classes, height, "
    "width); with model.single_logit, one channel that is positive for the second class."
)


def describe(run: Run) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "usage": _USAGE,
        "data": dataclasses.asdict(run.schema),
        "model": dataclasses.asdict(run.config.model),
    }


def read_manifest(source: str) -> dict[str, Any]:
    """The manifest beside exported weights, or nothing."""
    manifest = read_description(source, NAME)
    if manifest.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise UserError(f"{source} has format {manifest['format_version']}. Upgrade jaxseg.")
    if extra := manifest.get("data", {}).keys() - {f.name for f in dataclasses.fields(Schema)}:
        raise UserError(f"{source}'s {NAME} has an unknown field, data.{min(extra)}.")
    return manifest
