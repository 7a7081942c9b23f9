"""Turns ledgers into scores, comparisons, terminal text and pages."""
