# From the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t gpuspectral:cuda .
#   docker build -f docker/Dockerfile --target cpu -t gpuspectral:cpu .

# The wheels bring the CUDA libraries and the host brings the driver, so no CUDA base is needed.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build-cpu
RUN python3 -m venv /opt/venv
COPY pyproject.toml README.md /src/
COPY gpuspectral /src/gpuspectral
RUN /opt/venv/bin/pip install --no-cache-dir "/src[dask]"

FROM build-cpu AS build-cuda
RUN /opt/venv/bin/pip install --no-cache-dir "/src[cuda12]"

FROM ${BASE} AS runtime
# Process 1 is deaf to signals while it runs compiled code, so tini takes that place.
# Debian drops old versions from its archive, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --no-create-home --home-dir /cache gpuspectral \
    && install -d -m 777 /cache \
    && install -d -o 1000 -g 1000 /data
# CuPy and the driver keep compiled kernels under HOME. Any `--user` may write there.
ENV PATH=/opt/venv/bin:$PATH HOME=/cache NUMBA_CACHE_DIR=/cache/numba
WORKDIR /data
ENTRYPOINT ["tini", "--", "gpuspectral"]
CMD ["--help"]

FROM runtime AS cpu
COPY --from=build-cpu /opt/venv /opt/venv
USER 1000:1000
# Checks the install, and leaves the compiled loops in the image.
RUN gpuspectral doctor && chmod -R a+rwX /cache/numba

FROM runtime AS cuda
COPY --from=build-cuda /opt/venv /opt/venv
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
RUN gpuspectral doctor && chmod -R a+rwX /cache/numba
