"""The service's queue in SQL: jobs, their leases, and the workers that hold them."""
