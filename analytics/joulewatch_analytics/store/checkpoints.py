"""The engine's checkpoint as the store keeps it: JSON, and its arrays in NumPy's own format."""

import io
import sqlite3
from dataclasses import replace

import numpy as np

from joulewatch_analytics.engine.results import Checkpoint
from joulewatch_analytics.frame import Gpu
from joulewatch_analytics.store import records


def save(db: sqlite3.Connection, checkpoint: Checkpoint) -> None:
    """Without the GPUs, which have a table of their own."""
    buffer = io.BytesIO()
    plain = {name: array.astype(str) if array.dtype == object else array for name, array in checkpoint.arrays.items()}
    np.savez(buffer, allow_pickle=False, **plain)
    state, packed = records.dumps(replace(checkpoint, gpus=(), arrays={})), buffer.getbuffer()
    # As a parameter, SQLite would copy it twice, and it is a large part of all the memory in use.
    db.execute("REPLACE INTO checkpoint VALUES (1, ?, zeroblob(?))", (state, len(packed)))
    with db.blobopen("checkpoint", "arrays", 1) as blob:
        blob.write(packed)


def unpack(text: str, packed: bytes, gpus: tuple[Gpu, ...]) -> Checkpoint:
    with np.load(io.BytesIO(packed)) as saved:
        arrays = {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in saved.items()}
    return replace(records.loads(Checkpoint, text), gpus=gpus, arrays=arrays)
