import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.store.format.columns import encode_part


def test_only_numbers_that_hardly_repeat_are_split_into_bytes_and_all_come_back():
    varied = np.random.default_rng(0).normal(size=2000)
    columns = {
        "a.b": pa.array(varied, mask=np.arange(2000) == 5),
        "few": varied.round(),
        "empty": pa.nulls(2000, pa.float64()),
        "words": varied.astype(str),
    }
    values = pa.table(columns)
    file = pq.ParquetFile(pa.BufferReader(encode_part(pa.concat_tables([values[:9], values[9:]]))))
    group = file.metadata.row_group(0)
    assert ["BYTE_STREAM_SPLIT" in group.column(j).encodings for j in range(4)] == [True, False, False, False]
    assert file.read() == values
