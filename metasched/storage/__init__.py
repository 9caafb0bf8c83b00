"""The way in to stored records, whether a database or a service holds them."""
