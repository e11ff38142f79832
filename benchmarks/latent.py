"""The 2013 bound beside GPy on the oil data, its growth with the rows, and a very wide view.

    python benchmarks/latent.py DATA [--environments DIR]

GPy is installed into its own environment on first use. Every fit is in a new process.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from step import HERE, interleaved, peer_python


def result(command):
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds oil/oil.csv")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    oil = options.data / "oil" / "oil.csv"
    ours = [sys.executable, HERE / "peers" / "deepwarp_latent.py", oil]
    gpy = [peer_python("gpy", options.environments), HERE / "peers" / "gpy_latent.py", oil]

    commands = {(f"{n}000 rows", ""): [*ours, "evaluate", str(n)] for n in (1, 10, 100)}
    commands |= {("GPy", n): [*gpy, "evaluate", str(n)] for n in {1, os.cpu_count()}}
    figures = {"milliseconds": interleaved(commands, 7).round(1).to_dict()}
    for schedule in ("plain", "staged"):
        peer = result([*gpy, schedule, "1"])  # more threads slow GPy down
        figures[schedule] = {"GPy": peer, "deepwarp": result([*ours, "fit", str(peer["bound"])])}
    figures["wide"] = result([*ours, "wide", "0"])
    text = json.dumps(figures, indent=2)
    print(text)
    (HERE / "results" / "latent.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
