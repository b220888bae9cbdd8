"""Number formats, and references written to be evidently right."""
