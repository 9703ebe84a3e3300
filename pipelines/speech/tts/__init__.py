"""Text-to-speech voices."""
