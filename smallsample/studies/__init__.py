"""Study files: their schema, validation and loading, and one package per study type."""
