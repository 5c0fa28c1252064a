"""Stacks of frames, kept compactly: each frame once, compressed, under a serial number."""

from array import array

import numpy as np
import pyarrow

from valuefn.core.arrays import Array, Ints
from valuefn.core.bundle import Bundle
from valuefn.neural.inputs import ImageLayout

_BLOCK = 4096
"""Frames are stored, and forgotten, this many at a time."""
# This level packs Atari frames nearly as tightly as zlib, and unpacks them ten times as fast.
_CODEC = pyarrow.Codec("lz4_raw", compression_level=4)


class Frames:
    """The images from several copies of an environment."""

    def __init__(self, layout: ImageLayout, envs: int) -> None:
        self._layout = layout
        self._size = int(np.prod(layout.shape)) // layout.planes * layout.dtype.itemsize
        self._blocks: dict[int, tuple[bytearray | bytes | memoryview, array[int]]] = {}
        """The packed frames end to end, and where each begins and the last ends."""
        self._count = 0
        self._latest: list[list[bytes]] = [[] for _ in range(envs)]
        self._numbers = np.zeros((envs, layout.planes), dtype=np.int64)

    def put(self, images: Array) -> Ints:
        """The numbers of each copy's frames. Those in its previous image are not stored again.

        Frames are compared and never assumed equal, so any stacking or padding comes back as it went in.
        """
        for k, image in enumerate(images.reshape(len(images), self._layout.planes, -1)):
            frames, before = [frame.tobytes() for frame in image], self._latest[k]
            if frames != before:
                kept = self._numbers[k, 1:].tolist() if frames[:-1] == before[1:] and before else []
                self._numbers[k] = kept + [self._append(frame) for frame in frames[len(kept) :]]
                self._latest[k] = frames
        return self._numbers.copy()

    def get(self, numbers: Ints) -> Array:
        """The images whose frames have these numbers, which run along the last axis."""
        wanted = numbers.ravel().tolist()
        frames = {number: self._unpack(number) for number in set(wanted)}
        joined = np.frombuffer(b"".join([frames[number] for number in wanted]), self._layout.dtype)
        return joined.reshape(*numbers.shape[:-1], *self._layout.shape)

    def forget_before(self, number: int) -> None:
        while (oldest := next(iter(self._blocks))) < number // _BLOCK:
            del self._blocks[oldest]

    def save(self) -> Bundle:
        saved = {"count": np.array(self._count), "numbers": self._numbers.copy()}
        for index, (packed, ends) in self._blocks.items():
            growing = len(ends) <= _BLOCK
            saved[f"packed/{index}"] = np.frombuffer(bytes(packed) if growing else packed, np.uint8)
            saved[f"ends/{index}"] = np.array(ends)
        return Bundle({}, saved)

    def restore(self, bundle: Bundle) -> None:
        saved = bundle.arrays
        self._count, self._numbers = int(saved["count"]), saved["numbers"].copy()
        indices = sorted(int(name.removeprefix("ends/")) for name in saved if name.startswith("ends/"))
        self._blocks = {i: (saved[f"packed/{i}"].data, array("q", saved[f"ends/{i}"])) for i in indices}
        if self._count:
            self._latest = [[self._unpack(number) for number in row] for row in self._numbers.tolist()]

    def _append(self, frame: bytes) -> int:
        index = self._count // _BLOCK
        packed, ends = self._blocks.get(index, (b"", array("q", [0])))
        packed = packed if isinstance(packed, bytearray) else bytearray(packed)
        packed += _CODEC.compress(frame, asbytes=True)
        ends.append(len(packed))
        self._blocks[index] = (packed if len(ends) <= _BLOCK else bytes(packed), ends)
        self._count += 1
        return self._count - 1

    def _unpack(self, number: int) -> bytes:
        index, place = divmod(number, _BLOCK)
        packed, ends = self._blocks[index]
        return _CODEC.decompress(packed[ends[place] : ends[place + 1]], self._size, asbytes=True)


def bytes_a_step(layout: ImageLayout, sample: Array) -> float:
    """What storing one more image costs, judged from a few of them."""
    newest = sample.reshape(len(sample), layout.planes, -1)[:, -1]
    return float(np.mean([len(_CODEC.compress(frame.tobytes())) for frame in newest])) + 8
