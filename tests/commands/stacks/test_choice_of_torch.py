from dataclasses import replace

import pytest

from driftbisect.machine.gpus import Gpu
from driftbisect.util.errors import Unbuildable


def test_torch_gives_way_to_the_driver_unless_it_is_held(project, index):
    for version, cuda in [("2.0", "12.1"), ("2.1", "12.8"), ("2.2", "13.0"), ("2.3", "13.0")]:
        index.add("nvidia_cuda_runtime", cuda)
        index.add("torch", version, requires=[f"nvidia-cuda-runtime=={cuda}"])
    index.pages["nvidia-cuda-runtime"] = index.pages["nvidia_cuda_runtime"]
    gpus = [Gpu("A100", "", 8.0, "0", False)]
    project.hardware = replace(project.hardware, device="cuda", gpus=gpus, driver_cuda=12)

    assert project.builder(None, "torch").for_pins([], []).versions["torch"] == "2.1"
    with pytest.raises(Unbuildable, match=r"the driver runs only 12\.x"):
        project.builder(None, "torch>=2.2").for_pins([], [])
