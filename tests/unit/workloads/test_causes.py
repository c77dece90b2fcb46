"""One error gets one cause, whether a check or the user's command meets it."""

import pytest

from driftbisect.workloads import causes
from driftbisect.workloads.command.exit_status import judge

DIRECT = "\nThe above exception was the direct cause of the following exception:\n\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def traceback(error, file="lib/core.py", first="<module>"):
    return (
        f'Traceback (most recent call last):\n  File "train.py", line 1, in {first}\n    go()\n'
        f'  File "/env/site-packages/{file}", line 2, in go\n    stop()\n{error}\n'
    )


def of_a_check(*texts, outcome="crash", log="", **facts):
    answer = {"case": "a[b]", "outcome": outcome, "log": log}
    return causes.classified({**answer, "facts": {"tracebacks": texts, **facts}})


def causes_of(text):
    return {judge(1, text).cause, of_a_check(text).cause}


NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled"
MACHINE = [
    "RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment",
    "torch.AcceleratorError: CUDA error: unknown error",
    "RuntimeError: CUDA error: invalid device ordinal",
    "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "pynvml.NVMLError_GpuIsLost: GPU is lost",
    "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).",
    f"{NCCL} system error\nncclSystemError: System call failed.\nLast error:\n"
    "Error while creating shared memory segment /dev/shm/nccl-0a1B2c (size 9637888)",
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that "
    "dataloader's workers are out of shared memory.",
    "OSError: [Errno 28] No space left on device",
    "OSError: [Errno 116] Stale file handle",
    "OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
    "RuntimeError: Error building extension 'op': [1/2] nvcc -c op.cu\n"
    + "...\n" * 50
    + "nvcc fatal : Unsupported gpu architecture 'compute_90'",
    "urllib.error.HTTPError: HTTP Error 503: Service Unavailable",
    "urllib.error.URLError: <urlopen error [Errno 111] Connection refused>",
    "urllib.error.URLError: <urlopen error timed out>",
    "TimeoutError: timed out",
    "ConnectionResetError: [Errno 104] Connection reset by peer",
    "requests.exceptions.HTTPError: 429 Client Error: Too Many Requests for url: https://a.test",
    "requests.exceptions.ReadTimeout: HTTPSConnectionPool(host='a.test'): Read timed out.",
    "httpx.HTTPStatusError: Server error '502 Bad Gateway' for url 'https://a.test'",
    "aiohttp.client_exceptions.ClientResponseError: 504, message='Gateway Timeout'",
    "httpx.ConnectTimeout",
]
MEMORY = [
    "MemoryError",
    "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7 TiB",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    f"{NCCL} cuda error\nncclUnhandledCudaError\nLast error:\nCuda failure 2 'out of memory'",
]
NOT_THE_MACHINE = [
    "RuntimeError: CUDA error: an illegal memory access was encountered",
    "RuntimeError: CUDA error: device-side assert triggered",
    f"{NCCL} system error\nLast error:\nCuda failure 'an illegal memory access was encountered'",
    f"{NCCL} system error\nLast error:\nsocketProgress: Connection closed by remote peer",
    "RuntimeError: [gloo/transport/tcp/pair.cc:144] connect [127.0.0.1]:1: Connection refused",
    "RuntimeError: [gloo/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation",
    "RuntimeError: Error building extension 'op': op.cu(3): error: identifier is undefined",
    "AssertionError: expected no 'CUDA unknown error' or 'out of memory' in the output",
    "AssertionError: CUDA_HOME does not exist",
    "ValueError: unknown policy 'No space left on device'",
    "KeyError: 'Connection refused'",
    "urllib.error.HTTPError: HTTP Error 404: Not Found",
    "RuntimeError: shape '[503, 429]' is invalid for input of size 500",
    "RuntimeError: wrong loss\nwarning: connection refused, will not send metrics",
    "TimeoutError",
]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        *((error, "machine") for error in MACHINE),
        *((error, "memory") for error in MEMORY),
        *((error, None) for error in NOT_THE_MACHINE),
    ],
)
def test_checks_and_commands_agree_on_the_cause(error, cause):
    assert causes_of(traceback(error)) == {cause}


def test_where_an_error_was_raised_can_decide():
    missing = "AssertionError: CUDA_HOME does not exist, unable to compile CUDA op(s)"
    assert causes_of(traceback(missing, "deepspeed/ops/op_builder/builder.py")) == {"machine"}
    refused = "ConnectionRefusedError: [Errno 111] Connection refused"
    assert causes_of(traceback(refused)) == {"machine"}
    assert causes_of(traceback(refused, "../multiprocessing/connection.py")) == {None}


@pytest.mark.parametrize(
    ("first", "link", "last", "cause"),
    [
        ("OSError: Network is unreachable", DIRECT, "ValueError: cannot load", "machine"),
        ("OSError: Network is unreachable", DURING, "OSError: cannot load", "machine"),
        ("OSError: Network is unreachable", DURING, "KeyError: 'fallback'", None),
        ("RuntimeError: device-side assert", DURING, "RuntimeError: CUDA unknown error", None),
    ],
)
def test_an_earlier_exception_counts_if_it_caused_the_last(first, link, last, cause):
    assert causes_of(traceback(first) + link + traceback(last)) == {cause}


def test_an_error_that_a_command_only_logged_is_not_the_cause():
    logged = traceback("ConnectionError: cannot send metrics", first="report")
    assert judge(1, logged + "loss: 3.1\n" * 10).cause is None
    assert judge(1, logged).cause == "machine"
    assert judge(1, "Connection refused, trying again\nloss is off\n").cause is None


ABORT = "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: "


@pytest.mark.parametrize(
    ("code", "log", "cause"),
    [
        (137, "", "memory"),
        (134, ABORT + "unknown error\n", "machine"),
        (134, ABORT + "an illegal memory access was encountered\n", None),
        (139, "curl: (7) Failed to connect to a.test port 443\n", None),
        (22, "curl: (22) The requested URL returned error: 503\n", "machine"),
        (1, "cp: error writing 'model.bin': No space left on device\n", "machine"),
        (1, "WARNING: connection refused\n", None),
        (1, "E       RuntimeError: CUDA unknown error\n1 failed in 3s\n", "machine"),
        (1, "E       AssertionError: CUDA unknown error\n1 failed in 3s\n", None),
    ],
)
def test_a_process_that_ends_without_a_traceback(code, log, cause):
    assert {judge(code, log).cause, of_a_check(log=log, exit_code=code).cause} == {cause}


def test_a_failure_of_the_machine_is_no_skip():
    result = of_a_check(traceback("RuntimeError: CUDA unknown error"), outcome="skip")
    assert (result.failed, result.cause) == (True, "machine")
    assert of_a_check(traceback("ValueError: not supported"), outcome="skip").outcome == "skip"


def test_any_rank_can_show_that_the_machine_failed():
    texts = [traceback("RuntimeError: no result"), traceback("RuntimeError: CUDA unknown error")]
    assert of_a_check(*texts).message == "RuntimeError: CUDA unknown error"


def test_a_skip_for_want_of_a_gpu_is_no_failure_of_the_machine():
    log = "RuntimeError: Found no NVIDIA driver on your system."
    answer = {"case": "a", "outcome": "skip", "facts": {"tracebacks": []}, "log": log}
    assert (causes.classified(answer).outcome, causes.classified(answer).cause) == ("skip", None)
