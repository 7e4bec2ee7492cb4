"""From whole-slide images and outcomes to a prognosis study.

Each name is imported when it is first used, so that importing the package loads no library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from histoprog.api.evaluation import Evaluation as Evaluation
    from histoprog.api.evaluation import evaluate as evaluate
    from histoprog.api.model import Model as Model
    from histoprog.api.model import load_model as load_model
    from histoprog.api.results import Results as Results
    from histoprog.api.results import read_results as read_results
    from histoprog.api.tiles import Atlas as Atlas
    from histoprog.api.tiles import EmbeddedSlide as EmbeddedSlide
    from histoprog.api.tiles import embed as embed
    from histoprog.errors import HistoprogError as HistoprogError

_HOMES = {
    **dict.fromkeys(["Results", "read_results"], "api.results"),
    **dict.fromkeys(["Model", "load_model"], "api.model"),
    **dict.fromkeys(["Atlas", "EmbeddedSlide", "embed"], "api.tiles"),
    **dict.fromkeys(["Evaluation", "evaluate"], "api.evaluation"),
    "HistoprogError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'histoprog' has no attribute {name!r}")
    return getattr(import_module(f"histoprog.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
