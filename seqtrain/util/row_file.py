"""A matrix that grows a few rows at a time, and moves to a temporary file once it is large."""

from tempfile import SpooledTemporaryFile

import numpy as np

from seqtrain.util.arrays import Floats
from seqtrain.util.scratch import writing_scratch

_IN_MEMORY = 1 << 24  # bytes


class RowFile:
    def __init__(self, columns: int) -> None:
        self.file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._columns = columns
        self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: slice) -> Floats:
        start, stop, _ = rows.indices(self._rows)
        self.file.seek(4 * self._columns * start)
        data = self.file.read(4 * self._columns * max(0, stop - start))
        return np.frombuffer(data, np.float32).reshape(-1, self._columns).copy()

    def append(self, rows: Floats) -> None:
        with writing_scratch():
            self.file.seek(4 * self._columns * self._rows)
            self.file.write(rows.astype(np.float32, copy=False).tobytes())
        self._rows += len(rows)

    def close(self) -> None:
        self.file.close()
