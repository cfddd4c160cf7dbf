"""Choosing between plans: comparing them, what to find out next, and tables for a report."""
