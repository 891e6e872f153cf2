"""Keeps a model's large weights out of its message. Protobuf would copy each on the way in, and at every reading."""

import io
from typing import BinaryIO

from onnx import GraphProto, ModelProto, StringStringEntryProto, TensorProto

_WAY_TO_WEIGHTS = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_LARGE = 1 << 12  # bytes
_KEY = "tilewright.set_aside"  # of the entry in a tensor's `external_data` that stands for its bytes
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_LONGEST_VARINT = 10  # bytes


class RawData:
    def __init__(self) -> None:
        self._contents: list[bytes] = []

    def set_aside(self, file: BinaryIO) -> bytes:
        """Reads a serialized model, and gives what is left of it."""
        file = file if file.seekable() else io.BytesIO(file.read())
        end = file.seek(0, io.SEEK_END)
        file.seek(0)
        return self._message(file, end, _WAY_TO_WEIGHTS)

    def of(self, tensor: TensorProto) -> bytes | None:
        marks = [entry.value for entry in tensor.external_data if entry.key == _KEY]
        return self._contents[int(marks[-1])] if marks else None

    def _message(self, file: BinaryIO, end: int, way: tuple[int, ...]) -> bytes:
        kept = bytearray()
        while file.tell() < end:
            tag = _read_varint(file)
            number, kind = divmod(tag, 8)
            if kind == _VARINT:
                kept += _varint(tag) + _varint(_read_varint(file))
                continue
            length = _read_varint(file) if kind == _DELIMITED else _FIXED_BYTES.get(kind)
            if length is None or (stop := file.tell() + length) > end:
                raise ValueError("a field has no known type, or is cut short")
            if kind != _DELIMITED:
                kept += _varint(tag) + file.read(length)
            elif way == (number,):
                mark = StringStringEntryProto(key=_KEY, value=str(len(self._contents)))
                kept += TensorProto(external_data=[mark]).SerializeToString()
                self._contents.append(file.read(length))
            else:
                is_entered = number == way[0] and length >= _LARGE
                content = self._message(file, stop, way[1:]) if is_entered else file.read(length)
                kept += _varint(tag) + _varint(len(content)) + content
        if file.tell() > end:
            raise ValueError("a number is cut short")
        return bytes(kept)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for place in range(_LONGEST_VARINT):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << 7 * place
        if byte[0] < 0x80:
            return value
    raise ValueError("a number is cut short, or too long")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
