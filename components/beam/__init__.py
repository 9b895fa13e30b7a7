"""What the Beam steps share: spreading jobs, and reading from buckets."""
