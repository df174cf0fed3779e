"""Events as lines of text: taking them from a job in any language, and following them as they are committed."""
