"""The daemon that takes jobs from a service. It talks only HTTP."""
