"""Why the stored state does not allow a request. The server gives each its own status."""

from metasched.errors import DatabaseError


class RefusalError(DatabaseError):
    pass


class NotFoundError(RefusalError):
    pass


class ConflictError(RefusalError):
    pass


class MismatchError(RefusalError):
    """The request contradicts itself, or an earlier one."""


class QueueFullError(RefusalError):
    pass
