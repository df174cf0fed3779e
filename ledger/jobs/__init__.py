"""Recording an ordinary training job."""
