"""Prints, as one line of JSON, what this Python has of what the PyTorch checks need."""

import glob
import importlib.util
import json
import os
import shutil
import sysconfig


def missing_for_compile() -> str | None:
    if not importlib.util.find_spec("triton"):
        return "Triton"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "a C compiler"
    if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
        return "Python's headers"
    return None


def describe() -> dict[str, object]:
    try:
        import torch
    except ImportError as error:
        return {"missing": f"python3 cannot import it: {error}"}
    if not torch.version.cuda or not torch.cuda.is_available():
        return {"missing": f"version {torch.__version__} has no CUDA device"}
    packages = os.path.dirname(os.path.dirname(torch.__file__))
    nccl = glob.glob(os.path.join(packages, "nvidia/*/lib/libnccl.so.2"))
    return {
        "version": torch.__version__,
        "missing_for_compile": missing_for_compile(),
        "nccl": nccl[0] if nccl else None,
    }


if __name__ == "__main__":
    print(json.dumps({"is": "torch", **describe()}))
