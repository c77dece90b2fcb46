"""--cost on a real torch. Only what is counted is asserted, and no time."""

import pytest

from support.stack import SHARED

pytestmark = pytest.mark.real

# It never ends, and its second optimizer must not count as a further step.
JOB = """import json, os, torch
leaks = json.load(open(os.environ["DRIFTBISECT_CONFIG"]))["leaks"]
model, kept = torch.nn.Linear(4, 4), []
optimizers = [torch.optim.SGD([tensor], lr=0.01) for tensor in model.parameters()]
while True:
    model(torch.ones(4)).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    kept.append(torch.ones(1_000_000 * leaks))
    torch.save(model.state_dict(), "model.pt")
    __import__("time").sleep(0.05)
"""


def test_an_endless_job_is_stopped_its_leak_is_named_and_its_checkpoint_stays(real):
    real.write("job.py", JOB)
    real.write("model.pt", "the real one")
    real.write("good.json", '{"leaks": 0}')
    real.write("bad.json", '{"leaks": 1}')
    options = ["--cost", "--follow=0", "--cost-runs=5", "--run", "python job.py"]
    run = real("blame", "good.json", "bad.json", *SHARED, "--with=deepspeed==0.14.1", *options)
    (cost,) = [cost for cost in run.report["costs"] if cost["case"] == "cost[memory]"]
    assert (cost["measure"], cost["decision"]) == ("memory by step 1000", "more")
    assert (len(cost["steps"]), cost["before"]["leak"]) == (10, 0)
    assert cost["after"]["leak"] == pytest.approx(4e6, rel=0.1)
    assert "LARGER by the key leaks" in run.stdout
    assert (real.folder / "model.pt").read_text() == "the real one"
