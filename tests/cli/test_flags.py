"""Python's messages name arguments, and the command's name flags."""

import re
from itertools import chain

import pytest
import typer.main
from helpers import ROOT

from deepwarp.cli.main import app
from deepwarp.cli.terminal import FLAGS, in_flags
from deepwarp.exceptions import Remedy


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("width must be a whole number; got 0.", "--width must be a whole number; got 0."),
        (
            "Raise max_iter or effort for a better fit.",
            "Raise --max-iter or --effort for a better fit.",
        ),
        (
            "give target_warp='log' or likelihood='gaussian'.",
            "give --target-warp log or --likelihood gaussian.",
        ),
        ("outside target_bounds=(0.0, None), the", "outside --target-bounds 0.0:, the"),
        ("give missing_values=['oops'].", "give --missing='oops'."),
        ("have a negative sample_weight, the", "have a negative --weights, the"),
        (
            "It takes the target for noise. Leave noise out.",
            "It takes the target for noise. Leave --noise out.",
        ),
        ("max_iter.csv has no column 'n_layers'.",) * 2,
    ],
)
def test_an_argument_becomes_its_flag_and_a_users_text_stays(python, command):
    assert in_flags(python) == command


def test_every_flag_that_is_named_exists():
    commands = typer.main.get_command(app).commands.values()
    known = {name for command in commands for option in command.params for name in option.opts}
    named = [re.findall("--[a-z-]+", in_flags(remedy)) for remedy in Remedy]
    assert all(named) and {*FLAGS.values(), *chain(*named)} - known == {"--no-header"}


def test_the_library_names_no_flag():
    home = ROOT / "src" / "deepwarp"
    sources = [p for p in home.glob("*/**/*.py") if not p.is_relative_to(home / "cli")]
    assert len(sources) > 100
    assert [p.name for p in sources if re.search(r"[ (\"]--[a-z]{2}", p.read_text())] == []
