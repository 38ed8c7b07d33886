"""Stage 2: from neighbours or a given matrix to a weighted graph and its Laplacian."""
