"""Running a model's kernels one after another, and exporting them as one library."""
