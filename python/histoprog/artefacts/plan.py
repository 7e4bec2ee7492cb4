"""What passes between Nextflow and the first process. Jobs travel as JSON text."""

from pydantic import JsonValue

from histoprog.artefacts.files import Document, Record

Jobs = dict[str, str]
"""By the name of the stage."""


class Request(Document):
    parameters: dict[str, JsonValue]
    source: dict[str, str]
    """The SHA-256 of each file in the pipeline's own copy of the package."""


class Mention(Record):
    """A file named in the sheet. Only Nextflow can tell whether it exists."""

    where: str
    path: str


class Batch(Record):
    id: str
    keys: list[str]
    paths: list[str]
    """The specimens' files, and then the annotations or the features that go with them."""
    jobs: Jobs
    sections: list[str] = []
    """The files of their fluorescence or IHC sections."""


class Fold(Record):
    id: str
    training: list[str]
    """The fold is dropped if none of these specimens can be used."""
    jobs: Jobs
    networks: list[str] = []
    """A job for each attention arm."""
    given: list[str] = []
    """The stages whose outputs come from `--model` or `--atlas` instead."""


class Plan(Document):
    problems: list[str] = []
    mentions: list[Mention] = []
    notes: list[str] = []
    parameters: dict[str, JsonValue] = {}
    versions: dict[str, str] = {}
    file_names: dict[str, str] = {}
    """The name of each specimen's results, by key."""
    arrays: list[Batch] = []
    """If there are any, they are all that is planned. `plan` runs again once they are cut."""
    batches: list[Batch] = []
    folds: list[Fold] = []
    refits: list[str] = []
    jobs: Jobs = {}
