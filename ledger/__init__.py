"""Events, the study plan, and the files that hold them. Imports nothing else of ours."""
