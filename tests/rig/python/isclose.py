"""`isclose.py REF NEW RTOL EQUAL_NAN` prints NumPy's verdict on each output of two snapshots.

That is its type, its length, how many elements differ, and the first five indices of those.
"""

import json
import sys
from pathlib import Path

import numpy as np


def main(ref: str, new: str, rtol: str, equal_nan: str) -> None:
    verdicts = []
    for dispatch in json.loads(Path(ref, "manifest.json").read_text())["dispatches"]:
        for argument in filter(lambda each: each["is_output"], dispatch["arguments"]):
            old, now = (
                np.load(Path(side, argument["array"]["after"])) for side in (ref, new)
            )
            same = old == now
            if old.dtype.kind == "f":
                wide = now.astype("f8"), old.astype("f8")
                same = np.isclose(
                    *wide, rtol=float(rtol), equal_nan=equal_nan == "true"
                )
            where = np.flatnonzero(~same)
            verdicts.append([old.dtype.name, len(old), len(where), where[:5].tolist()])
    json.dump(verdicts, sys.stdout)


with np.errstate(all="ignore"):
    main(*sys.argv[1:])
