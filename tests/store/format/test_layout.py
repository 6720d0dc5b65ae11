from functools import partial

import numpy as np
import pytest
import zarr

from bitstore.store.backends.folder import Folder
from bitstore.store.format.damage import DamageError
from bitstore.store.format.layout import Grid
from bitstore.store.format.record import metadata_bytes
from bitstore.store.format.version import read_chunk


@pytest.mark.parametrize("chunks", [(1, 1), (31, 1), (1024, 16), (1024, 48), (1025, 16), (1024, 128)])
@pytest.mark.parametrize("n_bits", [2, 48, 64])
def test_bits_are_compressed_only_where_that_halves_them_and_zarr_reads_both(tmp_path, chunks, n_bits):
    words = np.random.default_rng(0).integers(0, 2**n_bits, chunks, np.uint64)
    grid = Grid("bits", "uint64", chunks, chunks)
    (path := tmp_path / grid.key((0, 0))).parent.mkdir(parents=True)
    path.write_bytes(data := grid.encode(words))
    (tmp_path / "bits/zarr.json").write_bytes(metadata_bytes(grid.metadata(), {}))
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "bits")[:], words)
    np.testing.assert_array_equal(grid.decode(data), words)
    assert (len(data) < words.nbytes) == (n_bits == 2 and words.size > 1)


@pytest.mark.parametrize("length", [0, 247, 248, 65_783, 65_784, 3_000_000])
def test_strings_get_the_room_that_each_form_of_header_states(length):
    grid, values = Grid("ids", "string", (1,), (1,)), np.array(["x" * length], object)
    assert grid.decode(data := grid.encode(values)).tolist() == values.tolist()
    assert 8 + length <= len(grid.decompress(data)) <= 12 + length


@pytest.mark.parametrize("n_bits", [2, 64])
def test_a_chunk_read_in_place_is_right_or_refused_whatever_byte_is_damaged(tmp_path, n_bits):
    words = np.random.default_rng(0).integers(0, 2**n_bits, (1025, 32), np.uint64)
    grid = Grid("bits", "uint64", words.shape, words.shape)
    (path := tmp_path / grid.key((0, 0))).parent.mkdir(parents=True)
    read = partial(read_chunk, Folder(tmp_path), grid.key((0, 0)), grid, (0, 0), grid.checksum(words))
    path.write_bytes(data := grid.encode(words))
    np.testing.assert_array_equal(read(np.empty_like(words)), words)
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in (12, len(data) // 3, -5)]
    for damaged in (*flipped, data[:-1], data + b"\0", b""):
        path.write_bytes(damaged)
        with pytest.raises(DamageError):
            read(words.copy())
    path.write_bytes(grid.encode(words[::-1]))
    with pytest.raises(DamageError, match="another place"):
        read(words.copy())
