"""The exit statuses, other than success."""

FAILED, WRONG_USE, INTERRUPTED = 1, 2, 130
