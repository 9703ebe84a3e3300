"""From pictures to face tracks and aligned crops, and back."""
