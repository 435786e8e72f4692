from tests.e2e.conftest import regular, sky  # noqa: F401
