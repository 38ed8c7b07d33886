"""Files: points and graphs in, labels, models and reports out."""
