"""Winograd's minimal filtering: which sums it fits, its matrices, and the stages that it makes."""
