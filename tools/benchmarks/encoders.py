"""Each other family of encoders beside its PyTorch original: a train step and one image."""

from collections.abc import Iterator

from benchmarks.latency import latency_row
from benchmarks.steps import step_rows
from benchmarks.timing import Options, Row
from benchmarks.workloads import Workload, select

FAMILIES = (
    Workload("seresnet50", "fpn"),
    Workload("mobilenetv3_large", "fpn"),
    Workload("xception", "fpn"),
    Workload("convnext_tiny", "fpn"),
    Workload("swin_tiny", "fpn"),
    Workload("mit_b0", "segformer"),
    Workload("dinov2_small", "segformer"),
    Workload("lanenet", "lanenet"),
)


def rows(options: Options) -> Iterator[Row]:
    for workload in select(FAMILIES, options):
        yield step_rows(workload)[0]
        yield latency_row(workload)
