"""Host-side support of both methods: checked images, size buckets, progress and descent."""
