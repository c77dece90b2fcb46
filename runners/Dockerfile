# GitHub's runner, with the compilers that DeepSpeed's kernels need.
# The CUDA major version must be that of the stacks' torch.
ARG CUDA=13.0.0
FROM ghcr.io/actions/actions-runner:latest AS runner
FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates g++ git libicu74 python3-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1001 --create-home runner \
    && install --directory --owner runner /cache
COPY --from=runner --chown=runner /home/runner /home/runner

# On one volume, environments are hard links into uv's cache.
ENV DRIFTBISECT_CACHE=/cache/driftbisect UV_CACHE_DIR=/cache/uv UV_PYTHON_INSTALL_DIR=/cache/python
USER runner
WORKDIR /home/runner
