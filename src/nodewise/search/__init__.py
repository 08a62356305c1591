"""The `auto` recipe: tries candidates within a budget, and makes an ensemble of them. It sees no test labels."""

from nodewise.search.clock import Budget
from nodewise.search.leaderboard import Entry, Leaderboard
from nodewise.search.pooling import pool
from nodewise.search.profile import default_seconds
from nodewise.search.run import SearchedEnsemble, SearchStep, leaderboard_of, search

__all__ = [
    "Budget",
    "Entry",
    "Leaderboard",
    "SearchStep",
    "SearchedEnsemble",
    "default_seconds",
    "leaderboard_of",
    "pool",
    "search",
]
