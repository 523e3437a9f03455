"""Word vectors, ConceptNet and co-occurrence counts, each read once into a compact cache."""
