"""Leaderboards, verdicts and reports over a store."""
