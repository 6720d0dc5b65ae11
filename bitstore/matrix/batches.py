from bitstore.matrix.bitmatrix import shuffled_rows, word_batches  # noqa: F401
