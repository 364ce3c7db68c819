import collections

import numpy as np
import pytest
from PIL import Image
from sklearn.model_selection import GroupKFold

from jaxseg.config import DataConfig
from jaxseg.data import folds, prepare_training
from jaxseg.errors import UserError

PLACES = dict(zip("abcdefghi", ["Lima"] * 4 + ["Oslo"] * 3 + ["São Tomé, north"] * 2, strict=True))
TABLE = "chip_id,location\n" + "".join(f'{name},"{place}"\n' for name, place in PLACES.items())


@pytest.fixture
def chips(tmp_path):
    rng = np.random.default_rng(0)
    for kind, values in (("images", 256), ("masks", 2)):
        (tmp_path / kind).mkdir()
        for name in PLACES:
            pixels = rng.integers(values, size=(16, 16), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / kind / f"{name}.png")
    (tmp_path / "train_metadata.csv").write_text(TABLE)
    return tmp_path


def validation(path, **settings):
    read = prepare_training(DataConfig(path=str(path), **settings), longest_side=64)
    assert sorted([*read.train.names, *read.validation.names]) == list(PLACES)
    return "".join(sorted(read.validation.names))


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_groups_whole_and_are_as_even_as_scikit_learns(seed):
    groups = [str(group) for group in np.random.default_rng(seed).geometric(0.15, 100)]
    dealt = folds.deal(groups, 4, seed)
    assert len(set(zip(groups, dealt, strict=True))) == len(set(groups))
    theirs = [len(part) for _, part in GroupKFold(4).split(groups, groups=groups)]
    assert sorted(collections.Counter(dealt).values()) == sorted(theirs)


def test_every_image_is_in_one_fold(chips):
    assert sorted("".join(validation(chips, fold=fold) for fold in range(5))) == list(PLACES)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace(',"', ';"').replace("d,l", "d; l").replace("\n", "\r\n") + ";\r\n",
        "location,file\n" + "".join(f'"{at}",C:\\x\\{name}.png\n' for name, at in PLACES.items()),
        "sep=,\nChips of 2020\n\n" + TABLE.replace("location", "LOCATION"),
        TABLE.replace('a,"Lima', 'a,"LIMA').replace('h,"São To', 'h,"Sa\u0303o\xa0To'),
    ],
)
def test_folds_follow_a_column(chips, table):
    (chips / "train_metadata.csv").write_bytes(table.encode())
    found = {validation(chips, fold=fold, folds=3, group_by="location") for fold in range(3)}
    assert found == {"abcd", "efg", "hi"}


def test_a_group_keeps_the_spelling_that_its_fold_is_drawn_by():
    rows = [{"id": "a", "at": "Sa\u0303o\xa0T"}, {"id": "b", "at": "são t"}]
    assert folds._look_up("ab", "at", {"table": rows}) == ["Sa\u0303o\xa0T"] * 2


def test_a_run_that_was_split_another_way_is_calibrated_on_what_it_never_saw(chips):
    run = prepare_training(DataConfig(path=str(chips), fold=0), longest_side=64)
    now = DataConfig(path=str(chips), fold=1)
    found = prepare_training(now, longest_side=64, trained_on=run.trained_on)
    assert found.validation.names == run.validation.names


def test_images_are_set_aside_by_group_too(chips):
    assert validation(chips, group_by="location") == "hi"


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ({"group_by": "locaton"}, TABLE, "Did you mean 'location'"),
        ({"group_by": "location"}, TABLE.replace('c,"Lima"', "c,"), "no location .* 'c'"),
        ({"group_by": "location"}, TABLE + "c,Oslo\n", "more than one location"),
        ({"group_by": "location"}, "", "data.metadata"),
        ({"group_by": "location", "fold": 0}, TABLE, "5 folds need 5"),
        ({"group_by": "folder"}, TABLE, "every image"),
        ({"fold": 5}, TABLE, "0 to 4"),
    ],
)
def test_mistakes_are_named(chips, settings, table, message):
    (chips / "train_metadata.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        validation(chips, **settings)
