"""The header of a safetensors file is limited, and a list of ids is not."""

import pytest

from deepwarp.persistence.archive import read_archive, write_archive
from deepwarp.persistence.errors import DamagedFileError


def test_many_ids_stay_out_of_the_header_and_under_the_checksum(tmp_path):
    content = {"sample_ids": [f"AAACCTGAGAAGGCCT-é{k}" for k in range(60_000)]}
    write_archive(path := tmp_path / "m.dw", content, {})
    raw = path.read_bytes()
    assert int.from_bytes(raw[:8], "little") < 1000
    assert read_archive(path) == (content, {})
    path.write_bytes(raw.replace(b"59999", b"59990"))
    with pytest.raises(DamagedFileError, match="checksum"):
        read_archive(path)
