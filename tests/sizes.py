"""The private sizes and delays that tests shrink, because the real ones would take too long.

They are named here so that renaming one in the source changes one test file. A name that is gone fails
every test that uses it. Prefer a real budget or a larger table where that is as quick.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock


@contextmanager
def shrunk(sizes):
    with ExitStack() as stack:
        for name, value in sizes.items():
            stack.enter_context(mock.patch(f"bitstore.{name}", value))
        yield


# Tables
SMALL_BATCHES = {
    "tables.readers.files.CHUNK": 200,
    "tables.readers.delimited.CHUNK": 200,
    "tables.readers.memory.BATCH_CELLS": 256,
    "tables.readers.memory.PIECE_CELLS": 512,
}
SHORT_RUNS = {
    "tables.readers.files.CHUNK": 200,
    "tables.readers.delimited.CHUNK": 200,
    "tables.readers.memory.BATCH_CELLS": 512,
    "tables.spellings._HEAD_ROWS": 8,
}
FEW_CODES = {"tables.spellings.MOST_CODES": 25}
FEW_LEVELS = {"tables.limits.MAX_CLASSES": 20, "tables.limits.MAX_LEVELS": 100}
TEN_CLASSES = {"tables.limits.MAX_CLASSES": 10}
SMALL_PARQUET_PAGES = {
    "tables.readers.arrow._COLUMN_BYTES": 100,
    "tables.readers.arrow._MOST_PAGE_BYTES": 300,
}
SMALL_JSON_CHUNKS = {"tables.readers.json_records.CHUNK": 100}
SMALL_SPOOL = {"tables.readers.spool._ALWAYS_FITS": 3000, "tables.scan._SPOOL_SHARE": 2**60}
SMALLER_SPOOL = {"tables.readers.spool._ALWAYS_FITS": 2000}
ONE_SPOOL_PIECE = {"tables.readers.spool._PIECE_BATCHES": 1000}

# Layers and matrices
SMALL_SURVEY = {"layer.survey.SAMPLE_ROWS": 40}
SMALL_LEAK_SAMPLE = {"layer.survey._KEPT_CELLS": 1}
SMALL_SLABS = {"matrix.slabs.SLAB_CELLS": 2**13}
SMALLER_SLABS = {"matrix.slabs.SLAB_CELLS": 1024}
SMALL_EXPORT_BLOCKS = {"workflows.export._group_rows": lambda _: 32, "matrix.slabs.SLAB_CELLS": 128}
SMALL_ROW_GROUPS = {"matrix.sources.GROUP_ROWS": 16}

# Learners and models
SHORT_PAGES = {"learners.boosting.pages.PAGE_ROWS": 1024}
ALWAYS_THREADS = {"learners.boosting.shard.FEWEST_FOR_THREADS": 1}
SMALL_PAGES = {
    "learners.boosting.pages.PAGE_ROWS": 1024,
    "learners.boosting.pages.READ_BYTES": 2**14,
    "learners.boosting.pages.STRIP_NODES": 512,
    "learners.boosting.pages.GAP_BYTES": 128,
    "learners.boosting.shard.FEWEST_FOR_THREADS": 1,
    "learners.boosting.shard.LEAST_CELLS": 2,
}
SMALL_BOOSTING_SAMPLES = {
    "learners.folds.STRATIFIED_ROWS": 1000,
    "learners.boosting.gradient_boosting.SAMPLE_ROWS": 300,
}
EXACT_TO_100_ROWS = {"learners.default.fitting.EXACT_ROWS": 100}
EXACT_TO_999_ROWS = {"learners.default.fitting.EXACT_ROWS": 999}
NO_FREE_ROWS = {"learners.default.fitting.FREE_ROWS": 0}
SMALL_BLEND_SAMPLES = {
    "learners.default.folded.SAMPLE_ROWS": 240,
    "learners.default.kernel.TRIAL_ROWS": 60,
    "learners.default.kernel.MOST_CENTRES": 120,
}
SMALL_KERNEL_BLOCKS = {"learners.kernel_ridge.BLOCK_ROWS": 100}
SMALL_KMEANS_SAMPLES = {"learners.kmeans.SAMPLE_ROWS": 100, "learners.kmeans.FINAL_ROWS": 300}
SMALL_EXACT_GRAPH = {"learners.propagation.EXACT_ROWS": 5000}
SMALL_LABEL_BLOCKS = {"learners.targets._BLOCK_ROWS": 2}
NARROW_HESSIAN_BANDS = {"learners.linear.hessian._BAND": 64}
EARLY_NEWTON = {"learners.linear.dual.DESCENT_EPOCHS": 1, "learners.linear.dual.NEWTON_ROWS": 160}
LOW_RANK_HESSIAN = {"learners.linear.hessian._PIVOTS": 48}
ROW_HESSIAN = {"learners.linear.hessian.MOST_NODES": 1, "learners.linear.hessian._ROW_SAMPLE": 150}
FEW_OUTPUTS_AT_ONCE = {"learners.linear.dual.OUTPUTS": 3}
SMALL_UNPACKED_BLOCKS = {"adapters.unpacked.MOST_ROWS": 40}
SMALL_SEARCH_PIECES = {"model.search.PIECE": 70}
LAZY_MODEL_BITS = {"model.file.EAGER_BYTES": 0, "model.file.TILE_ROWS": 7}

# Workflows
SMALL_FRAMES = {"workflows.frames.FRAME_ROWS": 40, "workflows.neighbors.FRAME_ROWS": 40}
BATCHES_OF_16 = {"workflows.rows._BATCH_ROWS": 16}
BATCHES_OF_128 = {"workflows.rows._BATCH_ROWS": 128}
SMALL_REASON_BLOCKS = {"workflows.reasons._HYBRID_BYTES": 2**16}

# Stores
NO_SMALL_ZIP = {"store.backends.archive.SMALL_BYTES": 0, "store.backends.archive._RangeFile.TAIL_BYTES": 500}
TEXT_BYTES = 100_000
SMALL_TEXT_FILES = {"store.operations.chunk_shapes.TEXT_BYTES": TEXT_BYTES}
MEDIUM_TEXT_FILES = {"store.operations.chunk_shapes.TEXT_BYTES": 2**22}
FEW_UPLOAD_BYTES = {"store.backends.bucket.UPLOAD_BYTES": 10}
SHORT_SORTS = {"store.id_index.SORTED_CHUNKS": 8}

# Delays
QUICK_LEASE = {"store.backends.bucket.RENEW_SECONDS": 0.05, "store.backends.bucket.EXPIRE_SECONDS": 0.02}
QUICK_RENEWAL = {"store.backends.bucket.RENEW_SECONDS": 0.1}
EXPIRED_LEASE = {"store.backends.bucket.RENEW_SECONDS": 1000, "store.backends.bucket.EXPIRE_SECONDS": 0}
RARE_CHECKPOINTS = {"store.format.writer.CHECKPOINT_SECONDS": 60}
SHORT_CONNECTION_WAIT = {"runtime.parallel.CONNECT_SECONDS": 0.2}
SHORT_PAUSES = {"io.remote.FIRST_PAUSE_SECONDS": 1e-5}
