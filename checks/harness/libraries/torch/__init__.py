"""PyTorch. The runner itself gives each rank a device and a process group."""

from ..library import Library

LIBRARY = Library("torch", modules=("torch", "torch._dynamo", "torch.utils.cpp_extension"))
