"""Which of a downloaded table's columns hold the patient and the outcomes."""

from pydantic import Field

from histoprog.artefacts.files import Record


class ColumnSettings(Record):
    patient_column: str | None = Field(None, description="Column that holds the patient's ID")
    time_column: str | None = Field(None, description="Column that holds the survival time")
    event_column: str | None = Field(None, description="Column that holds the event")
    label_column: str | None = Field(None, description="Column that holds the subtype")
    start_column: str | None = Field(None, description="Column of the date that time starts on")
    end_column: str | None = Field(None, description="Column of the date that time ends on")
    event_value: str | None = Field(None, description="What the event column holds for an event")
