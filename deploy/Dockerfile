# From the repository's root:
#   docker build -f deploy/Dockerfile -t showtell .                       what Kubeflow's tasks run
#   docker build -f deploy/Dockerfile -t showtell:gpu --build-arg GPU=1 .
#   docker build -f deploy/Dockerfile -t showtell:serve --target serve .  only `serve` and `caption`
#   docker build -f deploy/Dockerfile -t showtell:worker --target beam-worker .  Flink, Spark, Dataflow
# The base needs apt, glibc 2.39 or later, and Python 3.11 or 3.12 with pip.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim-trixie
ARG BEAM_IMAGE=docker.io/apache/beam_python3.12_sdk:2.78.0
FROM ${BASE_IMAGE} AS base
# Any user id works: none needs an entry in /etc/passwd, or a folder but /tmp.
ENV HOME=/tmp USER=showtell PYTHONUNBUFFERED=1 TF_CPP_MIN_LOG_LEVEL=2
# GKE mounts NVIDIA's driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
WORKDIR /tmp
ENTRYPOINT ["showtell"]


FROM base AS serve
# --build-arg RUNTIME=onnx leaves out TensorFlow, and serves only what `showtell export` writes.
ARG RUNTIME=serve
COPY requirements/${RUNTIME}.txt /tmp/requirements.txt
RUN python3 -m pip install --quiet --no-cache-dir --no-deps --requirement requirements.txt \
    && rm requirements.txt
COPY . /tmp/showtell
RUN python3 -m pip install --quiet --no-cache-dir --no-deps /tmp/showtell && rm -rf /tmp/showtell
USER 10001:10001
EXPOSE 8501
CMD ["serve", "--host", "0.0.0.0", "--model", "/models"]


FROM base AS pipeline
# CUDA and cuDNN come as Python packages, so the node needs only NVIDIA's driver.
ARG GPU=
COPY setup.py pyproject.toml requirements/current.txt /tmp/showtell/
# The lock file is only a constraint, since it also lists the tools for development.
# g++ is for pyfarmhash, which has no wheel.
RUN cd /tmp/showtell && touch README.md \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends g++ \
    && python3 -m pip install --quiet --no-cache-dir uv \
    && uv pip install --quiet --system --no-cache --compile-bytecode \
        --requirements setup.py --extra dask --extra mlflow \
        ${GPU:+--extra gpu} --constraints current.txt \
    && apt-get purge -qq --auto-remove g++ \
    && rm -rf /var/lib/apt/lists/* /tmp/showtell

COPY . /tmp/showtell
RUN python3 -m pip install --quiet --no-cache-dir --no-deps /tmp/showtell && rm -rf /tmp/showtell

# For pods without internet: --build-arg ENCODER=siglip, and encoder.weights: /opt/weights.
# ENCODER=smolvlm-256m does the same for model.weights.
ARG ENCODER=
RUN if [ -n "$ENCODER" ]; then \
        HF_HOME=/tmp/hub showtell download "$ENCODER" /opt/weights && rm -rf /tmp/hub; \
    fi

USER 10001:10001


FROM ${BEAM_IMAGE} AS beam
FROM pipeline AS beam-worker
COPY --from=beam /opt/apache/beam /opt/apache/beam
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]


# The last stage is the one that is built by default.
FROM pipeline
