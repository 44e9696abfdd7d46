"""The designs that are allowed, and how a design may move among them."""
