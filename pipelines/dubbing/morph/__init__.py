"""The built-in engine, which predicts the shape of the lips and moves the speaker's own pixels."""
