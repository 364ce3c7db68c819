"""The classes of well-known data sets."""

from jaxseg.data.catalogue import ClassList
from jaxseg.data.example import IGNORE
from jaxseg.data.marks import Colour

_STREETHAZARDS = {
    "unlabeled": (0, 0, 0),
    "building": (70, 70, 70),
    "fence": (190, 153, 153),
    "other": (250, 170, 160),
    "pedestrian": (220, 20, 60),
    "pole": (153, 153, 153),
    "road line": (157, 234, 50),
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "vegetation": (107, 142, 35),
    "car": (0, 0, 142),
    "wall": (102, 102, 156),
    "traffic sign": (220, 220, 0),
    "anomaly": (60, 250, 240),
}
STREETHAZARDS = ClassList(
    names=tuple(_STREETHAZARDS),
    values={index + 1: index for index in range(len(_STREETHAZARDS))},
    colours=tuple(_STREETHAZARDS.values()),
    anomalies=("anomaly",),
)

_CITYSCAPES = {  # By label id, in the order of the train ids.
    7: ("road", (128, 64, 128)),
    8: ("sidewalk", (244, 35, 232)),
    11: ("building", (70, 70, 70)),
    12: ("wall", (102, 102, 156)),
    13: ("fence", (190, 153, 153)),
    17: ("pole", (153, 153, 153)),
    19: ("traffic light", (250, 170, 30)),
    20: ("traffic sign", (220, 220, 0)),
    21: ("vegetation", (107, 142, 35)),
    22: ("terrain", (152, 251, 152)),
    23: ("sky", (70, 130, 180)),
    24: ("person", (220, 20, 60)),
    25: ("rider", (255, 0, 0)),
    26: ("car", (0, 0, 142)),
    27: ("truck", (0, 0, 70)),
    28: ("bus", (0, 60, 100)),
    31: ("train", (0, 80, 100)),
    32: ("motorcycle", (0, 0, 230)),
    33: ("bicycle", (119, 11, 32)),
}
CITYSCAPES = ClassList(
    names=tuple(name for name, _ in _CITYSCAPES.values()),
    values=dict.fromkeys([*range(34), 255], IGNORE)
    | {label_id: train_id for train_id, label_id in enumerate(_CITYSCAPES)},
    colours=tuple(colour for _, colour in _CITYSCAPES.values()),
)

CLOUD_COVER = ClassList(names=("clear", "cloud"), values={0: 0, 1: 1, 255: IGNORE})


def _voc_colour(index: int) -> Colour:
    """Deals the bits of the index out to red, green and blue, from each one's top bit down."""
    red, green, blue = (
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
        for channel in range(3)
    )
    return red, green, blue


VOC_COLOURS = tuple(_voc_colour(index) for index in range(256))
VOC_NAMES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)
