"""The modular learner and its six causal cuts."""
