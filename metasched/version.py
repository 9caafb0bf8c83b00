"""The release number, which packaging reads and every record carries."""

VERSION = "0.1.0"
