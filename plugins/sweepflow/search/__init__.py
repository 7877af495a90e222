"""Searches: stopping poor trials, choosing values for new ones, and finding the best."""
