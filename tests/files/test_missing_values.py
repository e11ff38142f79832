"""Which cells are gaps, and which only look like one."""

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import load
from deepwarp.data.columns.encoding import infer_encoding
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table
from deepwarp.data.validation import as_table


def table(cells, dtype=object, marks=()):
    return as_table(pd.DataFrame({"a": pd.Series(cells, dtype=dtype)}), "X", marks)


@pytest.mark.parametrize("word", ["Na", "Nan", "Null", "NAT", "None", "-"])
def test_among_words_only_the_usual_spellings_are_gaps(word):
    found = table(["Li", word, "NA", "N/A", "NaN", "null", "", "?"]).column("a")
    assert list(found.dropna()) == ["Li", word]


def test_among_numbers_any_spelling_is():
    assert table(["1", "Na", "nA", "Nan", "Null", "none", "-", "2"]).column("a").count() == 2


def test_sodium_needs_no_other_word_beside_it(tmp_path):
    assert list(table(["Na", "none"]).column("a")) == ["Na", "none"]
    (tmp_path / "t").write_text("Na\n140\n138\n")
    assert read_table(tmp_path / "t", ReadOptions()).columns == ["Na"]


def test_a_declared_level_is_no_gap_in_training_or_later():
    encoding = infer_encoding(table(["EU", "NA", "null", None, "NA"], "category"))
    assert encoding.columns[0].levels == ("NA", "EU", "null")
    rows = encoding.read(table(["NA", "null", "N/A", ""]))
    np.testing.assert_array_equal(rows.values[:, 0], [0, 2, np.nan, np.nan])
    assert not rows.unseen.any()


def test_a_mark_that_the_user_gives_is_a_gap_but_spares_sodium():
    cells = ["K", "Na", "NA", "n.d.", "N.D."]
    for dtype in (object, "category"):
        (column,) = infer_encoding(table(cells * 2, dtype, ("NA", "n.d."))).columns
        assert (column.levels, column.untried) == (("K", "Na"), ())


@pytest.mark.parametrize("n_rows", [30, 1500])
def test_a_column_that_is_called_categorical_keeps_its_words(tmp_path, short_blocks, n_rows):
    words, codes = (np.resize(own, n_rows) for own in (["EU", "NA", "AS"], ["1", "2", "NA"]))
    pd.DataFrame({"region": words, "code": codes, "y": words}).to_csv(tmp_path / "t", index=False)
    options = "--target y --categorical region,code,y --holdout 0 --max-iter 1"
    code, out, error = run(f"fit {tmp_path}/t {options} -o {tmp_path}/m.dw")
    assert code == 0 and "gives the target away" in error and f"{n_rows} rows" in out
    model = load(tmp_path / "m.dw")
    assert list(model.classes_) == ["AS", "EU", "NA"]
    assert model.columns_["region"].startswith("3 categories")
    assert model.columns_["code"].startswith("2 categories")
