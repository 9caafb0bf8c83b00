"""Records in SQL: writing, ranking, pruning, listing and exporting them."""
