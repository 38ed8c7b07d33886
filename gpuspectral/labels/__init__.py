"""Stage 4: from eigenvectors to labels."""
