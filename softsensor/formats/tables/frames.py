"""A DataFrame, taken as columns of cells, so that it is read just as a file would be."""

import numpy as np
import pandas as pd
import pyarrow as pa

from softsensor.formats.tables.cells import Table, check_size
from softsensor.formats.tables.source import Source

INDEX = "time (the index)"


def read_frame(frame: pd.DataFrame, source: Source) -> Table:
    """Its index comes first, unless that only numbers the rows."""
    if frame.empty:
        raise source.error("is empty")
    check_size(source, *frame.shape)
    columns: list[tuple[str, pd.Index | pd.Series]] = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        level = level.to_timestamp() if isinstance(level, pd.PeriodIndex) else level
        if isinstance(level, pd.DatetimeIndex):
            columns.append((INDEX, level))
        elif level.name is not None or level.dtype.kind not in "iu":
            columns.append((str(level.name or ""), level))
    columns += [(str(name), column) for name, column in frame.items()]
    names, cells = [name for name, _ in columns], [_cells(column) for _, column in columns]
    return Table(names, cells, np.arange(len(frame)) + 1)


def _cells(column: pd.Index | pd.Series) -> pa.Array:
    typed = column.dtype.kind in "iufM"
    cells = pa.array(column if typed else column.astype("string"), from_pandas=True)
    return pa.table({"": cells if typed else cells.cast(pa.string())})[0]  # always in chunks
