"""Task families, methods, and the engine that folds events through them."""
