"""Turns finished records into one self-contained HTML file, or into text. It computes no figure of its own."""

from nodewise.report.page import Page
from nodewise.report.text import findings_text

__all__ = ["Page", "findings_text"]
