"""How a row carries its photo's signature, which `matcli.imaging.signatures` makes."""

import base64
from collections.abc import Sequence

import numpy as np

from matcli.tables.csv_tables import Row

# The key of the signature, which is empty if the photo cannot be read. No column can start with this character.
SIGNATURE = "\0signature"
SIGNATURE_BYTES = 1152


def signature_text(signature: np.ndarray) -> str:
    """Return a signature as the text that a row holds."""
    return base64.b64encode(signature.tobytes()).decode()


def signature_array(rows: Sequence[Row]) -> np.ndarray:
    """Return the rows' signatures as uint8 rows x `SIGNATURE_BYTES`, with zeros for a row that has none."""
    signatures = np.zeros((len(rows), SIGNATURE_BYTES), np.uint8)
    for signature, row in zip(signatures, rows, strict=True):
        if row.get(SIGNATURE):
            signature[:] = np.frombuffer(base64.b64decode(row[SIGNATURE]), np.uint8)
    return signatures
