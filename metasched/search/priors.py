"""The trees that guide a choice before anything is measured: the shipped ones, and a team's."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from metasched.backends.table import backend_for
from metasched.errors import TuningWarning
from metasched.runtime.arguments import level_of_caller
from metasched.target.target import Target

if TYPE_CHECKING:
    from metasched.cost_model.forest import Forest
    from metasched.storage.open import Database


def shipped_prior(target: Target) -> Forest:
    return backend_for(target).shipped_model(target)


def teams_prior(store: Database | None, target: Target) -> Forest | None:
    """The shipped trees, followed by those fitted to this store's records. None if it has none."""
    stored = store and store.stored_target(target.key)
    if not stored or stored.cost_model is None:
        return None
    from metasched.cost_model.forest_text import UnreadableModelError, from_text

    shipped = shipped_prior(target)
    try:
        forest, base = from_text(stored.cost_model)
        if base == shipped.digest and forest.names == shipped.names:
            return shipped.followed_by(forest)
        problem = "was fitted by another release"
    except UnreadableModelError as error:
        problem = str(error)
    warnings.warn(
        f"ignoring the stored cost model for {target.key}: it {problem}. "
        "`metasched train` fits a new one",
        TuningWarning,
        stacklevel=level_of_caller(),
    )
    return None
