import ast
import io
import subprocess
import sys
import zipfile

import pytest
import spoiled
from helpers import ROOT
from marks import slow

from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table


@pytest.mark.parametrize(
    ("what", "count"), [("models", 40), ("tables", 25), slow("models", 150), slow("tables", 100)]
)
def test_spoiled_files_give_only_clear_errors(what, count):
    command = [sys.executable, ROOT / "tests" / "fuzz.py", what, "1", str(count)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    verdicts = ast.literal_eval(printed.splitlines()[-1])
    assert verdicts.keys() == {"opened", "refused"}, printed


def test_a_row_number_beyond_any_sheet_is_not_counted_up_to(tmp_path):
    with (
        zipfile.ZipFile(io.BytesIO(spoiled.tables()["xlsx"])) as old,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<row r="9"', b'<row r="999999999999"'))
    with pytest.raises(ValueError, match="beyond Excel's last"):
        read_table(tmp_path / "t.xlsx", ReadOptions())
