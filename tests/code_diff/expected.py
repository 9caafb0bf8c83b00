"""A digest of what a small part of the corpus gives, so that no change to it goes unseen."""

import hashlib
from pathlib import Path

EXPECTED = Path(__file__).with_name("expected.txt")
# A prime, so that the part holds every target and both kinds of case.
_EVERY = 23


def quick_part(cases):
    return cases[::_EVERY]


def digest_line(case, lowered):
    return f"{case.name} {case.target} {hashlib.sha256(lowered.text.encode()).hexdigest()[:12]}"
