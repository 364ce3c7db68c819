"""Parts of a data set that was read once, each of which `train` takes as its source."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from jaxtyping import Int

from jaxseg import data
from jaxseg.config import DataConfig
from jaxseg.data import Example, TrainingData, folds
from jaxseg.data.catalogue import Item
from jaxseg.data.parallel import in_threads
from jaxseg.data.splits import ItemSplit
from jaxseg.data.survey import digest_of


class Member(NamedTuple):
    """A labelled image of the training or the validation split."""

    split: str
    examples: ItemSplit
    place: int
    group: str
    image_digest: str
    mask_digest: str
    class_pixels: Int[np.ndarray, " classes"]

    @property
    def item(self) -> Item:
        return self.examples.items[self.place]


class Subset:
    """The `Split` of some members."""

    has_anomalies = False

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        self.names = [member.item.name for member in members]
        self.sizes = [member.examples.sizes[member.place] for member in members]

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: int, /) -> Example:
        member = self._members[index]
        return member.examples[member.place]


def members_of(whole: TrainingData, config: DataConfig) -> list[Member]:
    members = []
    for split, examples in (("train", whole.train), ("validation", whole.validation)):
        assert isinstance(examples, ItemSplit)
        groups = folds.groups_of(examples.items, config) if split == "train" else examples.names
        facts = _facts(examples, len(whole.schema.classes))
        members += [Member(split, examples, i, groups[i], *each) for i, each in enumerate(facts)]
    return members


def _facts(examples: data.Split, classes: int) -> list[tuple[str, str, np.ndarray]]:
    def examine(index: int) -> tuple[str, str, np.ndarray]:
        example = examples[index]
        assert example.mask is not None
        pixels = np.bincount(example.mask[example.mask >= 0], minlength=classes)
        return digest_of(example.image), digest_of(example.mask), pixels

    return list(in_threads(examine, range(len(examples)), "Counting"))


def part_of(
    whole: TrainingData, train: Sequence[Member], validation: Sequence[Member] = ()
) -> TrainingData:
    return dataclasses.replace(
        whole,
        train=Subset(train),
        validation=Subset(validation),
        test=None,
        unlabelled=None,
        class_pixels=np.sum([member.class_pixels for member in train], axis=0),
        fingerprint=fingerprint(train) + fingerprint(validation),
    )


def fingerprint(members: Sequence[Member]) -> str:
    content = [[member.image_digest, member.mask_digest] for member in members]
    return xxhash.xxh3_64_hexdigest(json.dumps(content).encode())
