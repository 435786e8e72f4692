from tests.e2e.conftest import sky  # noqa: F401
