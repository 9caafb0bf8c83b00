"""Tokens and their roles."""

from datetime import datetime
from enum import StrEnum, auto

from metasched.messages.base import Name, Reply, Request


class Role(StrEnum):
    READ = auto()
    SUBMIT = auto()
    WORKER = auto()
    ADMIN = auto()

    def includes(self, needed: "Role") -> bool:
        return self in (needed, Role.ADMIN) or needed is Role.READ


class NewToken(Request):
    role: Role
    name: Name | None = None


class TokenInfo(Reply):
    id: int
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None

    @property
    def label(self) -> str:
        return f"{self.name} #{self.id}"


class CreatedToken(TokenInfo):
    """Only a hash of `token` is stored, so it is never shown again."""

    token: str
