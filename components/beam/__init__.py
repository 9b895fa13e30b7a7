"""This package spreads the steps' jobs over Beam's workers, and reads data from buckets."""
