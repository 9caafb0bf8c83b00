"""Instructions as data: their description, the built-in ones, and where one fits a formula."""
