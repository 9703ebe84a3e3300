"""A blinded viewer study of an evaluation: its page, its key, and the tally of what viewers export."""
