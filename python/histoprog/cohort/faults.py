"""What a spreadsheet leaves in a cell in place of its value."""

import re

UNCALCULATED = "#UNCALCULATED!"
_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#{2,})|Err:\d{3}")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")


def fault(column: str, text: str) -> str | None:
    """Why a cell that is needed cannot be used. The words follow the column's name."""
    is_id = column in ("patient_id", "slide_id")
    if text == UNCALCULATED:
        return "is a formula with no value yet. Open the file in a spreadsheet, and save it."
    if _ERROR.fullmatch(text) or (is_id and text == "#N/A"):
        return f"is {text}, an error of the spreadsheet. Correct the cell."
    if is_id and _ROUNDED.fullmatch(text):
        return f"is {text}, an ID that a spreadsheet has rounded. Enter it again, as text."
    return None
