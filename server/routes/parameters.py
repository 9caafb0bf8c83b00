"""Parameters that several routes share."""

from typing import Annotated

from fastapi import Path, Query

from metasched.messages.base import MAX_ID, MAX_PAGE, TargetSpec, WorkloadKey

Id = Annotated[int, Path(ge=1, le=MAX_ID, examples=[1])]
Key = Annotated[WorkloadKey, Path(description="A `Workload.key`.")]
Target = Annotated[TargetSpec | None, Query(description="`cpu`, `cuda`, or a `Target.key`.")]
Cursor = Annotated[int | None, Query(ge=1, le=MAX_ID, description="The `next` of the last page.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
