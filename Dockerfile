# See docs/docker.md. CUDA's libraries come as wheels and its driver from the host, so a slim base will do.
FROM python:3.13-slim

# 12 or 13. CUDA 13 needs driver 580 or later, and a card of sm_75 (Turing) or later.
ARG CUDA=12

# NVIDIA's container runtime mounts the driver only if the first is set, which `--gpus` does and
# `--runtime nvidia` does not. GKE mounts it in /usr/local/nvidia, where the loader would not look.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    HOME=/cache \
    CUPY_CACHE_DIR=/cache/cupy \
    NUMBA_CACHE_DIR=/cache/numba

COPY . /src
# Numba's cache is keyed by the processor, so another machine compiles its own code. It is also keyed by the
# sources' times, which a layer rounds to seconds: they are rounded here first.
# The caches are open to all, because `docker run --user` may name anyone.
RUN pip install --no-cache-dir "/src[cuda${CUDA},onnx,plot]" \
    && find /usr/local/lib/python3*/site-packages/gpusvm/backends -name '*.py' -exec touch -d 2020-01-01 {} + \
    && python -m compileall -q /usr/local/lib/python3*/site-packages/gpusvm \
    && python /src/scripts/warm_cache.py \
    && useradd --uid 1000 --no-create-home --home-dir /cache gpusvm \
    && install -d -o gpusvm /data /cache/cupy \
    && chmod -R a+rX /src \
    && chmod -R a+rwX /cache

USER 1000
WORKDIR /data
ENTRYPOINT ["sh", "/src/scripts/docker_entry.sh"]
CMD ["--help"]
