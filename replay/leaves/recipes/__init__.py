"""Replaying a stranger's job from the recipe that it recorded, in a sandbox."""
