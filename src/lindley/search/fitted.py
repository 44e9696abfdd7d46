"""A search on a polynomial that stands in for a simulator."""

from lindley.criteria.emulation import for_search

__all__ = ["for_search"]
