"""Models of transformers as scorers, with a module for each family. Only that library's own classes are ever built."""
