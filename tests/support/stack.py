"""The real stacks that tests share, so that few versions of torch are installed."""

# That of DeepSpeed 0.14.1.
LIBRARIES = ["accelerate", "datasets", "peft", "torch", "transformers"]
SHARED = [*(f"--with={name}" for name in LIBRARIES), "--device", "cpu", "--rerun"]

# A recent stack with every library, for the slow tests. It is that of version_matrix.toml's cells.
RECENT = [
    *("deepspeed==0.20.3", "transformers==5.27.1", "accelerate==1.16.0", "trl==1.20.0"),
    *("--as-of=2026-12-24", "--device=cpu", "--rerun"),
]
