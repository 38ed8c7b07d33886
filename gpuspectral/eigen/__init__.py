"""Stage 3: the lowest eigenpairs of a normalized Laplacian."""
