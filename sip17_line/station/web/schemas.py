"""The values that several routes take. Each route's own bodies stand beside it."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import BaseModel, Field

MAX_PART_ID = 200

Id = Annotated[int, Field(ge=1, lt=2**63)]
Key = Annotated[str, Field(max_length=64)]
Name = Annotated[str, Field(max_length=200)]
Number = Annotated[int, Path(alias="id", ge=1, lt=2**63)]
Before = Annotated[int | None, Query(ge=1, lt=2**63)]


class Problem(BaseModel):
    """Why a request was refused, and what to do about it."""

    detail: str


class Parts(BaseModel):
    """Decisions, by id."""

    ids: list[Id] = Field(min_length=1, max_length=1000)


class Switch(BaseModel):
    """The model that the caller has seen live. If another one is by now, nothing changes."""

    live: str | None = None
