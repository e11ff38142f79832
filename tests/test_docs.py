"""Each page's Python and `deepwarp` lines run, in order, in an empty folder."""

import re
import shlex
import sys
import tomllib
import types
from contextlib import nullcontext

import jax
import pytest
from helpers import ROOT
from marks import slow

import deepwarp
from deepwarp.cli.main import main

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|console|toml)\n(.*?)^```", page.read_text(), re.S | re.M)


# These pages fit deep or latent models at full size, or run a whole campaign.
COSTLY = {"campaigns", "command", "flows", "latent", "maps", "nn", "omics", "plots", "scale"}
EXAMPLES = [slow(page) if page.stem in COSTLY else page for page in PAGES if blocks(page)]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")  # leaves this process's JAX as it is
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # A reader's fit runs in threads.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, code in blocks(page):
        if language == "toml":
            (tmp_path / "space.toml").write_text(code)
        if language == "python":
            with jax.numpy_dtype_promotion("standard") if "optax" in code else nullcontext():
                exec(compile(code, str(page), "exec"), vars(module))
            continue
        for line in re.findall(r"^\$ (deepwarp .*)", code, re.M):
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(line)[1:])
            assert stop.value.code == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_navigation_lists_every_page():
    """The site's strict build checks links, but not the navigation."""
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    listed = re.findall(r"[\w/-]+\.md", str(navigation))
    docs = ROOT / "docs"
    assert sorted(docs / page for page in listed) == sorted(docs.rglob("*.md"))


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text() for page in (ROOT / "docs" / "reference").glob("*.md"))
    assert {*dir(deepwarp)} - {*re.findall(r"^::: deepwarp\.(\w+)$", text, re.M)} == {"__version__"}
