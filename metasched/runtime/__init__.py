"""Running generated code: loading it, its threads, and the arrays that it is called with."""
