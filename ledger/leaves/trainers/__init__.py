"""The hooks that watch a job under Lightning or the Hugging Face Trainer."""
