import pytest

from driftbisect.machine.gpus import Gpu
from driftbisect.machine.hardware import Hardware
from driftbisect.model.stack import Recipe, Stack
from driftbisect.stacks import cuda_support


def fits(torch, cuda, capability):
    stack = Stack(Recipe((), "3.11", None), {"torch": torch, "nvidia-cuda-runtime": cuda})
    gpus = [Gpu("GPU", "", capability, "0", False)]
    try:
        cuda_support.require(stack, Hardware("cuda", "", "", gpus=gpus))
    except cuda_support.Misfit:
        return False
    return True


@pytest.mark.parametrize(
    ("torch", "cuda", "oldest"),
    [
        ("2.7.1+cu128", "12.8.57", 7.5),
        ("2.8.0", "12.8.90", 7.0),
        ("2.10.0", "12.8.90", 7.0),
        ("2.10.0+cu130", "13.0.96", 7.5),
        ("2.11.0+cu126", "12.6.77", 6.0),
        ("2.11.0+cu128", "12.8.90", 7.5),
        ("https://example.com/torch-2.11.0-py3-none-any.whl", "12.8.90", 7.5),
    ],
)
def test_the_oldest_gpu_depends_on_the_release_and_its_cuda(torch, cuda, oldest):
    assert min(c for c in (6.0, 7.0, 7.5, 8.0) if fits(torch, cuda, c)) == oldest
