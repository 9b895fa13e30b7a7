"""What is known about whether captions are right: verdicts, authorship and the promise."""
