"""Package metadata. pyproject.toml holds the build system and the tools' settings."""

from pathlib import Path

from setuptools import find_packages, setup

PACKAGES = ["captions", "trainer", "components", "pipeline", "showtell"]

# Two stacks, chosen by Python version: TFX 1.17 and later have no wheels for glibc below 2.39.
# TFX is pinned exactly because pipeline/runners/launch.py uses parts of it that are not public.
OLDER = [
    "tfx[kfp]==1.16.0",
    "apache-beam[aws]==2.59.0",  # later ones lack dill, which TFX 1.16 imports
    "kfp-kubernetes==1.0.0",
    "setuptools<80",  # TFX 1.16 imports pkg_resources
]
CURRENT = ["tfx[kfp]==1.21.0", "apache-beam[aws]", "kfp-kubernetes"]

# TFX chooses the versions of these.
WITH_TFX = [
    "kfp",
    "kfp-server-api",
    "ml-metadata",
    "numpy",
    "protobuf",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "tensorflow",
    "tensorflow-data-validation",
    "tensorflow-metadata",
    "tensorflow-serving-api",
    "tensorflow-transform",
    "urllib3",
]

SHARED = [
    "charset-normalizer>=3.3",
    "click>=8.2",
    "croniter>=2",
    "defusedxml>=0.7",
    "filelock>=3.12",
    "ftfy>=6.2",
    "google-crc32c>=1.5",
    "huggingface-hub>=0.30",
    "imagehash>=4.3",
    "jinja2>=3.1",
    "joblib>=1.3",
    "keras>=3.12",
    "keras-tuner>=1.4.7",
    "lxml>=5",
    "onnx>=1.16",
    "onnxruntime>=1.23",
    "openvino>=2025.4",
    "openpyxl>=3.1",
    "pillow>=11",
    "pillow-heif>=0.20",
    "prometheus-client>=0.20",
    "psutil>=5.9",
    "pydantic>=2.7",
    "pydantic-core",
    "python-calamine>=0.3",
    "python-multipart>=0.0.18",
    "pyyaml>=6",
    "regex>=2024.4",
    "requests>=2.31",
    "rich>=13",
    "safetensors>=0.4",
    "starlette>=0.46",
    "tenacity>=8",
    "tensorboard",
    "tf2onnx>=1.16",
    "tokenizers>=0.21,<1",  # 1.0 has another API
    "uvicorn>=0.30",
]

DASK = ["dask[distributed]>=2024.8"]

MLFLOW = ["mlflow-skinny>=3"]

OPENAI = ["openai>=1.55.3"]

DEV = [
    *DASK,
    *MLFLOW,
    *OPENAI,
    "boto3",
    "filelock",
    "gcp-storage-emulator",
    "google-cloud-storage",
    "hypothesis",
    "import-linter>=2.6",
    "mypy",
    "pycocoevalcap",
    "pytest",
    "pytest-random-order",
    "pytest-xdist>=3.8",
    "ruff",
    "selenium",
    "tf-keras",
    "types-croniter",
    "types-defusedxml",
    "types-psutil",
    "types-PyYAML",
    "types-regex",
    "types-requests",
    "wrapt",
]

setup(
    name="showtell",
    version="0.4.0",  # raised with each release, and the newest heading of CHANGELOG.md
    description="A TFX pipeline from photos and captions to a served captioning model",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10,<3.13",
    packages=find_packages(include=[*PACKAGES, *(f"{name}.*" for name in PACKAGES)]),
    py_modules=["showtell_command"],
    package_data={"": ["*.config", "*.pbtxt", "presets/*.yaml", "templates/*"]},
    install_requires=[
        *(f"{pin}; python_version < '3.11'" for pin in OLDER),
        *(f"{pin}; python_version >= '3.11'" for pin in CURRENT),
        *WITH_TFX,
        *SHARED,
    ],
    extras_require={
        "dask": DASK,
        "gpu": ["tensorflow[and-cuda]", "nvidia-cudnn-cu12<9.11"],  # 9.11 dropped the V100
        "meteor": ["pycocoevalcap"],
        "mlflow": MLFLOW,
        "openai": OPENAI,
        "dev": DEV,
    },
    entry_points={"console_scripts": ["showtell = showtell_command:main"]},
)
