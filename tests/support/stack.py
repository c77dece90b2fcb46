"""The real stack that tests share: that of DeepSpeed 0.14.1, so one torch and one base."""

LIBRARIES = ["accelerate", "datasets", "peft", "torch", "transformers"]
SHARED = [*(f"--with={name}" for name in LIBRARIES), "--device", "cpu", "--rerun"]
