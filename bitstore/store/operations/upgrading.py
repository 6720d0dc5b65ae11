"""Storing the table's columns in a store that has only their bits."""

from dataclasses import replace

from bitstore.runtime import Memory, tell
from bitstore.store.format.layer_file import layer_from_arrays, with_layer
from bitstore.store.format.record import ColumnGroup
from bitstore.store.format.writer import Writer
from bitstore.store.operations.chunk_shapes import part_rows
from bitstore.store.operations.encoding import encode, encode_stored
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.pending import PendingChunks

JOB = "store the columns"


def store_columns(writer: Writer, inputs: Inputs, memory: Memory) -> None:
    """`inputs` must hold every table that was built and appended."""
    base = writer.version()
    old, layer = base.record, layer_from_arrays(base.record, base.layer_arrays)
    tables, schema = {}, layer.schema
    for number, rows in enumerate(old.batch_rows):
        tables[rows.start] = table = inputs.reopen(old, number, schema, memory, values=True)
        # A copy of bits only does not list its carried columns.
        schema = replace(schema, carried=table.schema.carried)
    layer = replace(layer, schema=schema)
    draft = writer.resume(JOB, base)
    if draft is None:
        group = ColumnGroup(tuple(map(part_rows, tables.values())))
        draft = writer.start(JOB, with_layer(replace(old, columns=(group,)), layer), base)
        # Writing these bits again, from the columns, proves that the cells are read now as they were then.
        draft.checksums["bits"][:, 0] = 0
    with writer.committing(draft):
        draft.write_layer(layer)
        encode(PendingChunks.of(draft, bits=False), layer, tables, memory)
        inputs.check_unchanged()
        encode_stored(draft, layer, memory)
    tell(f"{writer.files} now holds the table's columns. `bitstore copy --bits-only` leaves them out.")
