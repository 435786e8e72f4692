import itertools

import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def new_folder(tmp_path):
    """All of a property's examples share one `tmp_path`."""
    numbers = itertools.count()

    def new_folder():
        (folder := tmp_path / str(next(numbers))).mkdir()
        return folder

    return new_folder
