"""Other people's networks, which run with their published weights and are never trained here."""
