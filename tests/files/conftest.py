import pytest
from ordeq import IOException

from ordeq_integrity import DeclarationError, Table


@pytest.fixture
def load(tmp_path):
    """Save the content, if any, and load it."""

    def load(content=None, name="table.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(path=path, **options).load()

    return load


@pytest.fixture
def refusal(load):
    """The message with which loading fails."""

    def refusal(*arguments, **options):
        with pytest.raises(IOException) as caught:
            load(*arguments, **options)
        assert isinstance(caught.value.__cause__, DeclarationError)
        return str(caught.value.__cause__)

    return refusal
