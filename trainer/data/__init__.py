"""The shards and stored features that training reads."""
