"""Splits and scores. This is the only code that sees test labels."""
