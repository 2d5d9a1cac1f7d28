"""What both methods need to run: checked images, size buckets, progress and descent."""
