"""Stage 1: from rows of data to each point's nearest neighbours."""
