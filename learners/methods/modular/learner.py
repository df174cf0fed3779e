from learners.methods.sequential import Sequential as Modular

__all__ = ["Modular"]
