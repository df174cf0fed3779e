"""The lane engine: many runs of one method, trained at once, each as if it ran alone."""
