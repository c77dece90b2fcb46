"""A program that prints the UUID and the compute capability of each GPU, as CUDA numbers them.

It has a process of its own, since one that has started CUDA must not fork.
"""

import ctypes
import uuid

# From the driver's CUdevice_attribute.
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    identity = ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDeviceGetUuid(identity, device)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        print(f"GPU-{uuid.UUID(bytes=identity.raw)} {major.value}.{minor.value}")


if __name__ == "__main__":
    main()
