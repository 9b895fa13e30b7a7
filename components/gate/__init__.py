"""The release gate: what the Evaluator measures, and the checks that decide on a push."""
