"""Small helpers that know nothing of lip sync: geometry, spans, threads, progress, HTML and redaction."""
