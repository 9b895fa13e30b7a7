"""This package tracks which captions are right, who wrote them, and the certified precision."""
