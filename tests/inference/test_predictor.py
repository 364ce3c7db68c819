import itertools
import math
import os
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
from flax import nnx

import jaxseg
from jaxseg import sharding
from jaxseg.data import IGNORE, Example
from jaxseg.errors import UserError
from jaxseg.inference import Predictor, canvas, network
from jaxseg.inference.pipeline import grouped, launched
from jaxseg.inference.sheets import Scene, Sheet
from tests import tiny
from tests.inference import nets


def chances(predictor, image):
    return predictor.predict(image, probabilities=True).probabilities


def alone(model, tta="none", **changes):
    return Predictor([(model, nets.schema(**changes))], tta=tta)


@pytest.fixture
def batched(monkeypatch):
    """Takes the paths that an accelerator takes: batches of images, with the views among them."""
    monkeypatch.setattr(sharding, "on_accelerator", lambda: True)
    monkeypatch.setattr("jaxseg.inference.team._LARGEST_BATCH", 3)


@pytest.mark.parametrize(
    ("tta", "scales", "size"),
    [("hflip", [1], (37, 50)), ("flips", [1], (37, 50)), ("d4", [1], (37, 50)),
     ("d4", [1], (32, 32)), ("hflip", [0.5, 1, 1.5], (36, 48))],
)  # fmt: skip
def test_tta_matches_ttach(tta, scales, size):
    torch, ttach = pytest.importorskip("torch"), pytest.importorskip("ttach")
    views = {
        "hflip": [ttach.HorizontalFlip()],
        "flips": [ttach.HorizontalFlip(), ttach.VerticalFlip()],
        "d4": ttach.aliases.d4_transform().aug_transforms,
    }[tta]
    model, image = nets.lopsided(), nets.noise(size)
    kernel = torch.tensor(np.array(model.kernel[...])).permute(3, 2, 0, 1)
    peer = ttach.SegmentationTTAWrapper(
        lambda x: torch.conv2d(x, kernel, padding=2).softmax(1),
        ttach.Compose([*views, ttach.Scale(scales, "bilinear", align_corners=False)]),
    )
    expected = peer((torch.tensor(image).permute(2, 0, 1)[None] - 128.0) / 32)[0].permute(1, 2, 0)
    predictor = Predictor([(model, nets.schema())], usual_sizes=[size], tta=tta, scales=scales)
    found = predictor.predict(image, probabilities=True)
    np.testing.assert_allclose(found.probabilities, expected, atol=1e-5)
    np.testing.assert_array_equal(found.mask, expected.argmax(-1))


@pytest.mark.parametrize("size", [(45, 70), (100, 127)])
def test_a_padded_view_is_what_the_flipped_file_gives(size):
    plain, image = alone(nets.lopsided()), nets.noise(size)
    flips = ((), (0,), (1,), (0, 1))
    expected = np.mean([np.flip(chances(plain, np.flip(image, it)), it) for it in flips], 0)
    np.testing.assert_allclose(chances(alone(nets.lopsided(), "flips"), image), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "settings"),
    [((45, 70), {"usual_sizes": [(45, 70)]}), ((45, 70), {"tile": "none"}), ((64, 96), {}),
     ((64, 64), {"usual_sizes": [(45, 70)]}), ((360, 480), {}), ((100, 127), {})],
)  # fmt: skip
def test_usual_and_snug_sizes_give_the_bare_models_answer(size, settings):
    model, image = tiny.network(), nets.noise(size)
    model.eval()
    model = model if size != (100, 127) else nets.lopsided()
    logits = nnx.jit(lambda net, x: net(x))(model, (np.float32(image[None]) - 128) / 32)[0]
    predictor = Predictor([(model, nets.schema())], **settings)
    found = predictor.predict(image, anomaly=["max_logit"])
    np.testing.assert_allclose(found.scores["max_logit"], -np.max(logits, -1), atol=1e-5)
    assert (found.mask == np.argmax(logits, -1)).mean() > 0.9999


@pytest.mark.parametrize("resizes", [(None, None), (64, 64), (64, 40), (None, 40)])
def test_an_ensemble_is_the_weighted_mean_of_its_members(resizes):
    members = [
        (nets.lopsided(seed), nets.schema(resize=resize, mean=(100 + 40 * seed,) * 3))
        for seed, resize in enumerate(resizes)
    ]
    image = nets.blobs((75, 100))
    expected = np.average([chances(Predictor([it]), image) for it in members], 0, [3, 1])
    ensemble = Predictor(members, weights=[3, 1])
    np.testing.assert_allclose(chances(ensemble, image), expected, atol=1e-5)
    assert (ensemble([image])[0] == expected.argmax(-1)).mean() > 0.999


@pytest.mark.parametrize(("size", "working"), [((600, 1200), (32, 64)), ((20, 15), (64, 48))])
def test_maps_come_back_at_the_images_size(size, working):
    image = nets.blobs(size)
    predictor = Predictor([(nets.lopsided(), nets.schema(resize=64))], usual_sizes=[working])
    small = predictor.predict(
        jaxseg.data.resize_image(image, working), anomaly="energy", probabilities=True
    )
    found = predictor.predict(image, anomaly="energy")
    expected = cv2.resize(small.probabilities, size[::-1])
    assert (found.mask == expected.argmax(-1)).mean() > 0.9999
    score = cv2.resize(small.scores["energy"], size[::-1])
    np.testing.assert_allclose(found.scores["energy"], score, atol=1e-3)


@pytest.mark.parametrize("resize", [None, 96])
def test_a_thousand_sizes_need_a_handful_of_compilations(resize):
    sizes = itertools.product(range(33, 313, 7), range(35, 285, 10))
    images = [nets.noise(size) for size in sizes]
    predictor = alone(nets.Filter(np.eye(3)[None, None, :, :2]), classes=("a", "b"), resize=resize)
    with nets.compilations() as compiled:
        masks = predictor(images)
    assert len(images) == 1000
    assert 1 <= len(compiled) <= 6
    assert [mask.shape for mask in masks] == [image.shape[:2] for image in images]


def test_canvases_are_few_and_mostly_filled():
    sizes = [tuple(size) for size in np.random.default_rng(0).integers(101, 3000, (2000, 2)) | 1]
    shapes = [canvas.Framing(None).canvas(size, resized=False) for size in sizes]
    assert len(set(shapes)) <= 9
    computed = sum(map(canvas._pixels_computed, sizes, shapes))
    assert sum(map(math.prod, sizes)) > 0.55 * computed


@pytest.mark.parametrize("tile", ["auto", 2048])
def test_sizes_that_halve_evenly_share_canvases_too(tile):
    sizes = itertools.product(range(32, 1056, 32), range(1056, 2080, 32))
    framing = canvas.Framing(None, usual_sizes=[(250, 250)], tile=tile)
    assert len({framing.canvas(size, resized=False) for size in sizes}) <= 6


@pytest.mark.parametrize("resize", [None, 48])
def test_a_mask_does_not_depend_on_its_company(batched, resize):
    sizes = [(40, 50), (128, 128), (33, 90), (50, 40), (40, 50), (150, 300), (1, 1)]
    images = [nets.blobs(size, seed) for seed, size in enumerate(sizes)]
    settings = {"tta": "d4", "tile": 128}
    together = Predictor([(nets.lopsided(1), nets.schema(resize=resize))], **settings)
    for mask, image in zip(together(images), images, strict=True):
        np.testing.assert_array_equal(mask, together(image))


def test_views_in_the_batch_equal_views_in_a_loop(monkeypatch):
    image = nets.noise((32, 64))
    expected = chances(alone(nets.lopsided(), "d4"), image)
    monkeypatch.setattr(network, "_CPU_BATCH_PIXELS", 0)
    network.compiled().clear_cache()
    np.testing.assert_allclose(chances(alone(nets.lopsided(), "d4"), image), expected, atol=1e-6)


def test_a_new_predictor_of_the_same_architecture_compiles_nothing():
    image = nets.noise((32, 32))
    alone(tiny.network())(image)
    again = alone(tiny.network())
    with nets.compilations() as compiled:
        again(image)
    assert not compiled


def test_only_the_mask_leaves_the_device():
    [team] = alone(nets.lopsided())._teams
    maps = team.launch(
        [nets.noise((32, 32))], team.place((32, 32)), 1, jaxseg.anomaly.Scorer(), ("mask",)
    )
    assert jax.tree.map(lambda it: it.nbytes, maps) == {"mask": 32 * 32}


@pytest.mark.parametrize(
    ("size", "resize"), [((301, 450), None), ((90, 333), None), ((200, 310), 280)]
)
def test_tiles_give_the_whole_images_answer(size, resize):
    member, image = (nets.lopsided(), nets.schema(resize=resize)), nets.blobs(size)
    working = jaxseg.data.working_size(size, resize)
    whole, tiled = (
        Predictor([member], tta="hflip", **settings).predict(
            image, anomaly="max_logit", probabilities=True
        )
        for settings in ({"usual_sizes": [working]}, {"tile": 128})
    )
    inside = np.s_[:-4, 4:-4]  # At an edge, a tile may be padded in another way.
    np.testing.assert_allclose(tiled.probabilities[inside], whole.probabilities[inside], atol=1e-4)
    np.testing.assert_allclose(
        *(it.scores["max_logit"][inside] for it in (tiled, whole)), atol=1e-4
    )
    assert (tiled.mask == whole.mask).mean() > 0.99


def test_tiles_that_disagree_fade_into_each_other():
    class Position(nnx.Module):
        def __call__(self, images):
            return 0 * images + np.arange(images.shape[2], dtype=np.float32)[:, None]

    predictor = Predictor([(Position(), nets.schema())], tile=256)
    score = predictor.predict(nets.noise((40, 1000)), anomaly="max_logit").scores["max_logit"]
    assert np.ptp(score) > 200
    assert np.abs(np.diff(score)).max() < 15


def test_spans_cover_every_length_once():
    for tile, length in itertools.product((*range(128, 321, 32), 768), range(1, 2400, 3)):
        spans = canvas.spans(length, tile)
        edges = [edge for span in spans for edge in (span.kept.start, span.kept.stop)]
        assert (edges[0], edges[-1], edges[1:-1:2]) == (0, length, edges[2::2])
        for seen, kept, fade_in, fade_out in spans:
            assert seen.start % 32 == 0 and seen.stop - seen.start <= tile
            assert seen.start <= kept.start <= kept.stop - fade_in
            assert kept.stop + fade_out <= seen.stop <= length


@pytest.mark.parametrize("settings", [{}, {"resize": 64}, {"tile": 128}])
def test_no_data_stays_exactly_where_it_is(settings):
    valid = np.random.default_rng(0).random((100, 200)) > 0.2
    example = Example("holes", nets.blobs((100, 200)), valid=valid)
    predictor = Predictor([(nets.brightest(), nets.schema())], postprocess="dilate:2", **settings)
    found = predictor.predict(example, anomaly="msp", probabilities=True)
    for gap in (
        found.mask == IGNORE,
        np.isnan(found.scores["msp"]),
        np.isnan(found.probabilities[..., 0]),
    ):
        np.testing.assert_array_equal(gap, ~valid)


def test_post_processing_in_blocks_equals_post_processing_at_once(monkeypatch):
    steps, image = "threshold:0.4@1,close:2@1,min_area:20@1", nets.blobs((150, 170))
    plain = alone(nets.brightest()).predict(image, probabilities=True)
    expected = jaxseg.postprocess.apply(steps, plain.mask, plain.probabilities)
    assert (expected != plain.mask).any()
    for name, value in {"_MOST_PIXELS_AT_ONCE": 0, "_BLOCK": 64, "_MARGIN": 32}.items():
        monkeypatch.setattr(f"jaxseg.inference.finishing.{name}", value)
    predictor = Predictor([(nets.brightest(), nets.schema())], postprocess=steps, tile=128)
    np.testing.assert_array_equal(predictor(image), expected)
    on_disk = predictor.predict_scene(Scene.of(Example("", image)), predictor.request(), Sheet)
    np.testing.assert_array_equal(on_disk.mask[:, :], expected)


def test_steps_know_classes_by_the_ids_in_mask_files():
    classes = {"classes": ["background", "held out", "green", "blue"]}
    member = nets.brightest(), nets.schema(labels=classes)
    mask = Predictor([member], postprocess="min_area:9999@2")(nets.blobs((40, 60)))
    assert set(np.unique(mask)) == {0, 3}
    with pytest.raises(UserError, match="Unknown class '1'"):
        Predictor([member], postprocess="hull@1")


def test_a_single_logit_gives_two_classes():
    image = nets.noise((32, 32))
    found = chances(alone(nets.Filter([[[[1], [0], [0]]]]), classes=("no", "yes")), image)
    np.testing.assert_allclose(found[..., 1], 1 / (1 + np.exp(4 - image[..., 0] / 32)), atol=1e-6)


def test_small_batches_leave_the_callers_thread_and_all_keep_their_order():
    pixels = [9, 9, 9, 2**30, 9]
    found = list(launched(lambda _: threading.get_ident(), range(5), pixels.__getitem__))
    assert [batch for batch, _ in found] == [0, 1, 2, 3, 4]
    assert [batch for batch, thread in found if thread == threading.get_ident()] == [3]


def test_waiting_batches_are_bounded_in_bytes():
    batches = grouped(range(6), lambda it: it % 2, lambda _: 64, lambda _: 2**28 + 1)
    assert list(batches) == [[0, 2], [1, 3, 5], [4]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"tta": "flip"}, "hflip"), ({"scales": [0]}, "--scales"), ({"weights": [1, 2]}, "2 numbers"),
     ({"weights": [float("nan")]}, "--weights"), ({"tile": 200}, "multiple of 32"),
     ({"resize": 0}, "--resize"), ({"postprocess": "close:3@cat"}, "cat")],
)  # fmt: skip
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        Predictor([(nets.brightest(), nets.schema())], **settings)


def test_arrays_of_the_wrong_kind_are_refused():
    with pytest.raises(UserError, match="float32"):
        alone(nets.brightest())(np.zeros((8, 8, 3)))
    with pytest.raises(UserError, match="5 bands"):
        alone(nets.brightest())(np.zeros((8, 8, 5), np.uint8))


def test_runs_that_differ_are_refused_by_name(colour_runs, tmp_path):
    other = nets.save_run(tmp_path / "other", nets.brightest(), classes=("a", "b", "c"))
    with pytest.raises(UserError, match=r"forwards and .*other cannot .* classes"):
        jaxseg.load(colour_runs[0], other, model=nets.brightest())


def test_weights_follow_their_runs_in_any_order(colour_runs):
    image = nets.noise((32, 32))
    forwards = jaxseg.load(*colour_runs, weights=[1000, 1], model=nets.brightest())
    backwards = jaxseg.load(*colour_runs[::-1], weights=[1, 1000], model=nets.brightest())
    assert forwards.side_files.digest == backwards.side_files.digest
    assert (backwards(image) == image.argmax(-1)).mean() > 0.99


def test_splitting_over_devices_changes_nothing():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "tests.inference.test_predictor"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)


def compare_split_and_unsplit():
    def maps(resize, shards):
        member = tiny.network(), nets.schema(resize=resize)
        predictor = Predictor([member], tta="flips", tile=128, height_shards=shards)
        assert predictor.mesh.shape == {"batch": 4 // shards, "height": shards}
        examples = [Example("", nets.blobs((70, 200), seed)) for seed in range(3)]
        together = dict(predictor.map(examples, lambda i, _, it: (i, it), probabilities=True))
        np.testing.assert_allclose(
            together[2].probabilities, chances(predictor, examples[2]), atol=1e-5
        )
        return [together[index].probabilities for index in range(3)]

    for resize in (None, 64):
        np.testing.assert_allclose(maps(resize, 2), maps(resize, 1), atol=1e-5)


if __name__ == "__main__":
    compare_split_and_unsplit()
