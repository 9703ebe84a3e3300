"""Measuring one video: how well its lips and sound agree, and how a dub compares with its source."""
