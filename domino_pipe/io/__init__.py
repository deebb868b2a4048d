"""Cases on disk: raw solver files, curated files and the case store."""
