"""A job's memory limit, wherever its control group keeps it."""

import pytest

from deepwarp.runtime import memory

V1, NO_LIMIT = "memory.limit_in_bytes", 2**63 - 4096


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_1/job_7/step_0\n0::/\n",
            {
                f"memory/slurm/uid_1/job_7/step_0/{V1}": NO_LIMIT,
                f"memory/slurm/uid_1/job_7/{V1}": 2**20,
                f"memory/slurm/uid_1/job_8/{V1}": 2**10,
            },
        ),
        ("4:memory:/docker/hidden\n", {f"memory/{V1}": 2**20}),
        ("0::/job_7/step_0\n", {"job_7/step_0/memory.max": "max", "job_7/memory.max": 2**20}),
    ],
    ids=["Slurm under v1", "a container under v1", "v2"],
)
def test_the_least_limit_above_the_process_counts(tmp_path, monkeypatch, own, files):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.available() == 2**20
