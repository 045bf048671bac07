"""A simulated validation study, and what R computes from it. See reference/validation.R."""

import json
from pathlib import Path

import pandas as pd

_values = json.loads((Path(__file__).parent / "reference" / "validation.json").read_text())
STUDY = _values | {"data": pd.DataFrame(_values["data"])}
