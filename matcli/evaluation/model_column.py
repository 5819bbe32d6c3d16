"""The column in which a table of predictions names the model that made them."""

from collections.abc import Collection, Iterable

from matcli.tables.csv_tables import Row

MODEL = "model"
# A manifest may have a `model` column of its own, such as the camera's. That one is kept, and this name is used.
PRED_MODEL = "pred_model"


def model_column(columns: Collection[str]) -> str | None:
    """Return the column that names the model, or None. A `model` column before `pred` is the user's own."""
    if PRED_MODEL in columns:
        return PRED_MODEL
    order = list(columns)
    return MODEL if "pred" in order and MODEL in order[order.index("pred") :] else None


def model_names(rows: Iterable[Row]) -> list[str]:
    """Return the names of the models that answered for the rows, each once."""
    names = (row[column] for row in rows if (column := model_column(row)))
    return list(dict.fromkeys(filter(None, names)))
