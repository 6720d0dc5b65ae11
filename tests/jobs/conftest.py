from tests.store.conftest import path, small_chunks  # noqa: F401
