"""Columns that identify rows. In a file sorted by class they would give the class away."""

import re

import numpy as np

ID_NAME = (
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^unnamed: ?0|^__index_level|^row.?names?$)|[a-z]I[dD]$|[编序]号$"
)
_WORDS = (  # that end in "id" by accident
    r"acid|[lpmrs]aid|(?<!phot)(?<!vide)oid|valid|solid|lipid|rapid|humid|fluid|liquid|squid|[gb]rid|[oa]vid|"
    r"rbid|amid|sulfid|chlorid|cerid|madrid|(\b|_|max|min)(aid|bid|kid|lid|mid|arid|resid)"
)
# CUSTOMERID, userid and idCustomer.
JOINED_ID_NAME = rf"(?i:^(?!.*({_WORDS})$).*id$)|^(id|ID|Id)[A-Z][a-z]"
# Also the names of measurements, so these count only where the values hardly repeat, or count up.
_SERIAL_NAME = (
    r"(?i:^(index|idx|row|obs|#|level_0)$|(^|[\W_])(no|nr|num|code|key)\.?$|number\.?$)"
    r"|[a-z](No|Nr|Num|Code|Key)$"
)
_MEASURE_NAME = r"(?i)(^|[\W_])(years?|yr|age|jahr|ann[eé]e|a[nñ]n?o)($|[\W_])|年"
_YEARS = (1800, 2050)


def named_as_id(name: str, values: np.ndarray) -> bool:
    """Judge a column of whole `values` by its name. Two values are a yes and a no, whatever it ends in."""
    if re.search(ID_NAME, name):
        return True
    return bool(re.search(JOINED_ID_NAME, name)) and len(np.unique(values)) > 2


def why_serial(values: np.ndarray, name: str, first: bool) -> str | None:
    """Say why whole numbers seem to number the rows, if they do. `first` is for the table's first column."""
    serial_name = bool(re.search(_SERIAL_NAME, name))
    ordered = np.sort(values)
    look_like_years = bool(name) and _YEARS[0] <= ordered[0] and ordered[-1] <= _YEARS[1]
    if not serial_name and (look_like_years or re.search(_MEASURE_NAME, name)):
        return None

    gaps = np.diff(ordered)
    if (gaps == 1).all() and len(values) >= (5 if first else 10):
        return "row numbers"
    steps = np.diff(values)
    if serial_name and len(values) >= 20 and np.mean(steps == 1) > 0.9:  # tables that were joined
        return "row numbers"
    distinct = np.count_nonzero(gaps) + 1
    if distinct < 0.9 * len(values):
        return None
    rising = len(values) >= 20 and (steps > 0).all()
    long_and_unnamed = np.median(ordered) >= 10_000 and not name
    if serial_name or (first and (rising or long_and_unnamed)):
        return "an id"
    return None
