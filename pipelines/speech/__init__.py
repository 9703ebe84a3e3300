"""Speech: the audio track that drives a dub, and text-to-speech for dubs that are given as text."""
