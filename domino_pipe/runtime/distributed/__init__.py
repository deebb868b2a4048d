"""Ranks: how they are launched, meet, and fail together."""
