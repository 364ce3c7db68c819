"""What a process does once, before its first computation."""

from jaxseg import sharding
from jaxseg.ops.allocator import keep_freed_memory


def start_runtime() -> None:
    keep_freed_memory()
    sharding.join_hosts()
    sharding.enable_compilation_cache()
