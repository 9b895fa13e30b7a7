"""The programs that benchmarks start. Importing this changes none of TensorFlow's settings."""

import subprocess
import sys
from pathlib import Path

SHOWTELL = Path(sys.executable).with_name("showtell")
_TORCH_ENVIRONMENT = Path(sys.prefix + ".torch")


def install_torch() -> str:
    """PyTorch is the pretrained networks' baseline, and stays out of the product's environment."""
    python = _TORCH_ENVIRONMENT / "bin/python"
    if not python.exists():
        subprocess.run(["python3", "-m", "venv", _TORCH_ENVIRONMENT], check=True)
    # Later versions of transformers give SmolVLM's patches other positions.
    packages = ["torch==2.13.0", "transformers==4.54.1", "peft==0.17.0", "pillow", "openvino"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return str(python)
