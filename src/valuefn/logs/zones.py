"""How far each row's local time is ahead of UTC, for the inputs that name an hour or a weekday."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from valuefn.core.arrays import Floats
from valuefn.logs import names, times
from valuefn.logs.cells import Wanted
from valuefn.logs.clock import Clock
from valuefn.logs.labels import Labels
from valuefn.logs.table import Table


def offsets_of(table: Table, text: Wanted, clock: Clock) -> Floats:
    """In seconds: as each time is written, or by the zone of its column's type."""
    written: Labels = table.columns[text]
    literal = "%" in (table.source.spelling.dates or "") and "%z" not in (table.source.spelling.dates or "")
    offsets = np.zeros(len(table)) if literal else times.offsets(written.names, text.name)[written.codes]
    parts = table.parts_of(np.arange(len(table)))
    for index, part in enumerate(table.source.parts):
        if zone := part.zone(part.fields[names.position(text.name, part.header, text.flag)].place):
            seconds = clock.times[parts == index].astype(np.int64)
            local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
            offsets[parts == index] = np.asarray(local.cast(pa.int64())) - seconds
    return offsets
