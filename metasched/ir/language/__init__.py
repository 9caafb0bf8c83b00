"""What users write a computation with, and how that becomes stages."""
