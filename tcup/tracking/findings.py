"""Names that ablation.py and blending.py still import. `update_mirror` replaces them."""

from typing import Any

Findings = dict
findings: Any = None
