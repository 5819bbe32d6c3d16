"""Ridge regression's scores for each group of rows while it is left out, in closed form."""

import numpy as np

_PENALTY = 1.0  # In units of the rows' mean squared length.
_ROWS_AT_ONCE = 4096


class LeaveOneGroupOut:
    """Ridge regression on standardised float32 rows x features, which it overwrites. `groups` has a number for each.

    The rows are whitened so that the hat matrix is `rows @ rows.T`, plus 1 / n for the bias. A group's residuals
    without it are then its residuals with it, multiplied by the inverse of (identity - its block of that matrix).
    """

    def __init__(self, rows: np.ndarray, groups: np.ndarray) -> None:
        blocks = [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]
        scatter = _PENALTY * np.eye(rows.shape[1])
        for block in blocks:
            scatter += block.T @ block
        whitening = np.linalg.inv(np.linalg.cholesky(scatter)).T.astype(np.float32)
        for block in blocks:
            block[:] = block @ whitening
        self._rows = rows
        order = np.argsort(groups, kind="stable")
        self._members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)

    def scores(self, targets: np.ndarray) -> np.ndarray:
        """Return each row's prediction of the float32 `targets` (rows x classes), from a fit without its group."""
        rows = self._rows
        residuals = targets - targets.mean(0) - rows @ (rows.T @ targets)
        for members in self._members:
            own = np.column_stack([rows[members], np.full(len(members), len(rows) ** -0.5)])
            if len(own) <= own.shape[1]:
                residuals[members] = np.linalg.solve(np.eye(len(own)) - own @ own.T, residuals[members])
            else:  # The same by Woodbury's identity, which has the smaller matrix here.
                inner = np.eye(own.shape[1]) - own.T @ own
                residuals[members] += own @ np.linalg.solve(inner, own.T @ residuals[members])
        return targets - residuals
