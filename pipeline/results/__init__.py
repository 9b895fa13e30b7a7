"""What a finished run says: its result, its promise and its advice."""
