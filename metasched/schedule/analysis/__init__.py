"""What follows from a schedule's state: its loop nests, regions, work and validity."""
