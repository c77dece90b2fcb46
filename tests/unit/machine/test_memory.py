import pytest

from driftbisect.machine import hardware, memory

MIB = 1 << 20


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "use", "unlimited"),
    [
        ("0::/job/step", "", "memory.max", "anon", "max"),
        ("4:memory:/job/step\n0::/", "memory", "memory.limit_in_bytes", "total_rss", str(1 << 62)),
    ],
)
def test_a_jobs_limit_counts(tmp_path, monkeypatch, membership, folder, limit, use, unlimited):
    job = tmp_path / folder / "job"
    (job / "step").mkdir(parents=True)
    (job / "step" / limit).write_text(f"{unlimited}\n")
    (job / limit).write_text(f"{64 * MIB}\n")
    (job / "memory.stat").write_text(f"file {50 * MIB}\n{use} {10 * MIB}\n")
    (tmp_path / "self").write_text(membership)
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert (memory.total(), memory.available()) == (64 * MIB, 54 * MIB)
    assert hardware.Hardware("cpu", "", "").jobs == 1
