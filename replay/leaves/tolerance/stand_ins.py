"""Asking that a replayed script run on the CPU, whatever device it names."""

import json
from pathlib import Path

_STAND_INS = Path(__file__).with_name("startup") / "trainledger_cuda.py"


def arithmetic(precision: str | None, device_seed: int | None, had_gpu: bool) -> dict[str, str]:
    """Return the variables that have the script's Python install `startup/trainledger_cuda.py` with these settings."""
    settings = {"precision": precision, "device_seed": device_seed, "had_gpu": had_gpu}
    return {"TRAINLEDGER_WITH_TORCH": json.dumps([str(_STAND_INS), settings]), "CUDA_VISIBLE_DEVICES": ""}
