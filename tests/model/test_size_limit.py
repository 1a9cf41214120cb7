import zipfile

import numpy as np
import pytest

from streamreg.core import limits
from streamreg.core.errors import StreamregError
from streamreg.model import file


def test_a_model_is_saved_only_if_it_can_be_read(tmp_path, monkeypatch):
    path, model = tmp_path / "m.model", {"sums": [np.ones((3, k)) for k in range(20)]}
    file.write(path, model, {})
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    monkeypatch.setattr(limits, "MODEL_BYTES", size)
    file.write(path, model, {})
    with pytest.raises(StreamregError, match="limit on a model's size"):
        file.write(path, model, {"a": 1})
    with file.reading(path) as document:
        assert document["checkpoint"] == {}
