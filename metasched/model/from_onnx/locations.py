"""Where the files lie that hold a model's tensors. Importing this does not load `onnx`."""

import os
from pathlib import Path


def places_of(location: str, model_path: Path) -> list[Path]:
    """If the model alone was linked, its data is still beside the original."""
    return [each.parent / os.path.normpath(location) for each in (model_path, model_path.resolve())]


def located(location: str, model_path: Path) -> Path:
    """For a location that has no fault."""
    places = places_of(location, model_path)
    return next(filter(os.path.lexists, places), places[0])


def fault_of(location: str) -> str | None:
    """The model's own text must stay in its folder. Links in that folder may lead anywhere."""
    if not location or "\0" in location:
        return "is no file's name"
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or os.pardir in relative.parts:
        fault = "is absolute" if relative.is_absolute() else "leaves the model's folder"
        return f"{fault}; save the model again with its data beside it"
    return None
