import os
import shutil
import subprocess

import pytest


@pytest.fixture
def browse(tmp_path):
    """A page's elements as headless Chromium has built them, and its picture."""
    from matplotlib.image import imread

    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if browser is None:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    quiet = "gpu quic background-networking component-update sync"
    flags = ["--headless", "--no-first-run", *(f"--disable-{part}" for part in quiet.split())]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1100,4200"]

    def browse(page):
        command = [
            browser,
            *flags,
            "--dump-dom",
            f"--screenshot={tmp_path / 'p.png'}",
            page.as_uri(),
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
        return result.stdout, imread(tmp_path / "p.png")[..., :3]

    return browse
