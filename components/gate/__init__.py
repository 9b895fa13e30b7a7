"""What the Evaluator and BaselineCheck measure, and the checks that decide a push."""
