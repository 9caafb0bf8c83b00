"""The lowering passes. `pipeline` lists them in order."""
