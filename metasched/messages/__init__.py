"""What passes between the service and its clients, and what an exported file holds."""
