"""TFRecord and ArrayRecord files as sequences of bytes, and the writing of both."""

import array
import functools
import os
import struct
import threading
from collections.abc import Iterable
from typing import Any

import google_crc32c
from etils import epath

from jaxseg.data.decoding import open_binary
from jaxseg.data.problems import MAX_RECORD_BYTES, FileError, Problem, blame

_HEADER = struct.Struct("<QI")  # The length, and its checksum.
_FOOTER = struct.Struct("<I")


def _checksum(content: bytes) -> int:
    """CRC-32C, masked as TensorFlow masks it."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class TFRecordFile:
    """Random access, with every checksum checked. Indexing reads 12 bytes of each record."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problem: Problem | None = None
        """What ended the index early. The records before it can still be read."""
        self._offsets = array.array("Q", [0])
        with blame(file, "TFRecord"), open_binary(file) as stream:
            end = stream.seek(0, os.SEEK_END)
            while (offset := self._offsets[-1]) < end and self.problem is None:
                stream.seek(offset)
                if fault := self._index(stream.read(_HEADER.size), end - offset):
                    self.problem = Problem(file, fault)

    def _index(self, header: bytes, left: int) -> str | None:
        where = f"record {len(self)}"
        if len(header) < _HEADER.size:
            return f"is truncated at {where}."
        length, checksum = _HEADER.unpack(header)
        if checksum != _checksum(header[:8]):
            if not len(self) and header.startswith((b"\x1f\x8b", b"\x78\x9c")):
                return "is compressed, which rules out random access. Unpack it with gunzip."
            return f"is damaged, or no TFRecord: the length of {where} fails its CRC check."
        if length > MAX_RECORD_BYTES:
            return f"has {length:,} bytes in {where}; the limit is {MAX_RECORD_BYTES:,}."
        if (size := _HEADER.size + length + _FOOTER.size) > left:
            return f"is truncated in {where}."
        self._offsets.append(self._offsets[-1] + size)
        return None

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        start, stop = self._offsets[index] + _HEADER.size, self._offsets[index + 1]
        with blame(self.file, "TFRecord"), open_binary(self.file) as stream:
            stream.seek(start)
            content = stream.read(stop - start - _FOOTER.size)
            if stream.read(_FOOTER.size) != _FOOTER.pack(_checksum(content)):
                raise FileError(f"{self.file}[{index}]", "is damaged: it fails its CRC check.")
        return content


class ArrayRecordFile:
    problem = None

    def __init__(self, file: str) -> None:
        self.file = file
        self._lock = threading.Lock()
        with blame(file, "ArrayRecord"):
            self._length = _array_reader(self).num_records()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> bytes:
        with blame(f"{self.file}[{index}]", "ArrayRecord"), self._lock:
            return _array_reader(self).read([index])[0]


@functools.lru_cache(maxsize=64)  # So that thousands of shards do not use up file descriptors.
def _array_reader(records: ArrayRecordFile) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(records.file, "readahead_buffer_size:0")
    if not reader.ok():
        reader.close()  # Raises the cause.
    return reader


def framed(record: bytes) -> bytes:
    """A record as a TFRecord file holds it."""
    header = _HEADER.pack(len(record), _checksum(len(record).to_bytes(8, "little")))
    return b"".join((header, record, _FOOTER.pack(_checksum(record))))


def write_records(path: epath.Path, records: Iterable[bytes], kind: str) -> None:
    if kind == "tfrecord":
        with path.open("wb") as stream:
            for record in records:
                stream.write(framed(record))
        return
    from array_record.python.array_record_module import ArrayRecordWriter

    # Groups of one give random access, and the images are compressed already.
    writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
    try:
        for record in records:
            writer.write(record)
    finally:
        writer.close()
