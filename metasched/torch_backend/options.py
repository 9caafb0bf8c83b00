"""What `torch.compile(options=...)` takes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch

from metasched.errors import ArgumentError, unknown_choice
from metasched.search.budget import Budget
from metasched.storage.on_demand import on_demand_at
from metasched.storage.open import DatabaseLocation, service_url
from metasched.target.target import Target, as_target


@dataclass(frozen=True, slots=True)
class Options:
    """The budgets are for each graph. Without `fallback`, an operator that we lack is an error."""

    seconds: float | None = None
    trials: int | None = None
    database: DatabaseLocation = None
    target: str | Target | None = None
    on_demand: bool = False
    winograd: bool = True
    fallback: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in names]:
            raise ArgumentError(unknown_choice("option", str(unknown[0]), names))
        options = cls(**given)
        Budget(options.trials, options.seconds)
        for name in ("on_demand", "winograd", "fallback"):
            if not isinstance(getattr(options, name), bool):
                raise ArgumentError(f"{name} must be True or False, not {given[name]!r:.80}")
        if options.on_demand and not service_url(options.database):
            raise ArgumentError("on_demand needs a service's URL as the database")
        if options.target is not None:
            as_target(options.target).require_runs_here()
        return options

    @property
    def tunes(self) -> bool:
        return bool(self.seconds or self.trials)

    def share(self, share: float) -> Self:
        """For one part of a graph."""
        trials = self.trials and max(round(share * self.trials), 1)
        return replace(self, trials=trials, seconds=self.seconds and share * self.seconds)

    def target_for(self, device: torch.device) -> Target:
        """By default, a processor uses as many threads as PyTorch does."""
        if self.target is not None and (chosen := as_target(self.target)).kind == device.type:
            return chosen
        if device.index is not None:  # Only a GPU has a number, and its name is a target's too.
            return Target(str(device))
        return Target(threads=min(torch.get_num_threads(), Target().threads))

    def records(self) -> DatabaseLocation:
        """For one compile."""
        url = service_url(self.database) if self.on_demand else None
        return on_demand_at(url) if url else self.database
